std = "lua54"
max_line_length = 120
files["lua/types"] = { unused_args = false, ignore = { "241" } }
files["*.rockspec"] = { std = "rockspec" }
