-- extract_examples.lua FOLDER DOCUMENT...: writes each fenced example as a program, and prints a CMake list of them.
-- Blocks marked "console" install things or need hardware, and tests/install.sh and python/tests cover those.
local function in_main(code)
  if code:find("int main%(") then
    return code
  end
  local includes = { "#undef NDEBUG", "#include <assert.h>", "#include <stdio.h>" }
  local body = code:gsub("#include [^\n]*", function(line)
    includes[#includes + 1] = line
    return ""
  end)
  return table.concat(includes, "\n") .. "\nint main(void) {\n" .. body .. "}\n"
end

local function in_scratch_folder(code)
  return [[
set -euo pipefail
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
cd "$folder"
ln -s "$1/scripts" "$1/examples" .
command -v lua >/dev/null || lua() { lua5.4 "$@"; }
]] .. code
end

local languages = {
  lua = { "lua", tostring },
  c = { "c", in_main },
  cpp = { "cpp", in_main },
  cuda = { "cu", in_main },
  sh = { "sh", in_scratch_folder },
}

local paths = {}
for i = 2, #arg do
  local document <close> = assert(io.open(arg[i]))
  local count = 0
  for language, code in document:read("a"):gmatch("\n```(%a+)\n(.-\n)```") do
    if languages[language] then
      count = count + 1
      paths[#paths + 1] = ("%s/%s_%d.%s"):format(
        arg[1], arg[i]:match("(%w+)%.md$"):lower(), count, languages[language][1]
      )
      local file <close> = assert(io.open(paths[#paths], "w"))
      assert(file:write(languages[language][2](code)))
    end
  end
end
io.write(table.concat(paths, ";"))
