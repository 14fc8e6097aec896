-- Trees, strings and closures that die young, beside some that live long.
local function tree(depth)
  return depth == 0 and {} or {tree(depth - 1), tree(depth - 1)}
end
local function count(node)
  return node[1] and 1 + count(node[1]) + count(node[2]) or 1
end

local kept, nodes, length = tree(16), 0, 0
for _ = 1, 100 do nodes = nodes + count(tree(12)) end
for _ = 1, 4 do
  local records = {}
  for i = 1, 50000 do
    local name = ('item ' .. i):rep(1 + i % 16)
    records[i] = {id = i, name = function() return name end}
  end
  for _, record in ipairs(records) do length = length + #record.name() end
end
print(count(kept), nodes, length)
