std = "lua54"
max_line_length = 120
files["lua/types"] = { unused_args = false }
files["*.rockspec"] = { std = "rockspec" }
