-- Strings, growing tables, closures and coroutines: many megabytes live, and much garbage.
local function words(count)
  return coroutine.wrap(function()
    for i = 1, count do
      coroutine.yield(("%x"):format(i * 2654435761 % 1000003):rep(1 + i % 20))
    end
  end)
end

local groups = {}
for word in words(60000) do
  local key = tonumber(word:sub(-4), 16) % 100
  groups[key] = groups[key] or {}
  table.insert(groups[key], function() return word:reverse() end)
end

for key = 0, 99 do
  local reversed = {}
  for i, reverse in ipairs(groups[key] or {}) do reversed[i] = reverse() end
  table.sort(reversed)
  local text, hash = table.concat(reversed, " "), 0
  for i = 1, #text, 7 do hash = (hash * 31 + text:byte(i)) % 1000000007 end
  print(key, #reversed, #text, hash)
end
