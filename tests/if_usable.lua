-- Runs a command, or exits with 77 where the back end has no device.
package.path = arg[0]:gsub("[^/]*$", "../scripts/lib/?.lua;") .. package.path
local text = require("text")

local backend, why, code = require("gpualloc").backend()
if not backend and code == "no_device" then
  print("skipped: " .. why)
  os.exit(77)
end
local words = {}
for i, word in ipairs(arg) do
  words[i] = text.quote(word)
end
os.exit(os.execute(table.concat(words, " ")) == true)
