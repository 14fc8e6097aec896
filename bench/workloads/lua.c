/* An operation opens a Lua state, runs a script that makes trees, strings and closures, and closes
 * the state. In the nested row the script is short, and each state has a pool of its own. */
#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>

#include "adapters/heap.h"
#include "support/require.h"
#include "workloads/workloads.h"

enum { HASH_SEED = 1 };

static const char SCRIPT[] =
    "local function tree(depth)\n"
    "  return depth == 0 and {} or {tree(depth - 1), tree(depth - 1)}\n"
    "end\n"
    "local function count(node)\n"
    "  return node[1] and 1 + count(node[1]) + count(node[2]) or 1\n"
    "end\n"
    "local kept = tree(12)\n"
    "for _ = 1, 16 do assert(count(tree(9)) == 2^10 - 1) end\n"
    "local records = {}\n"
    "for i = 1, 5000 do\n"
    "  local name = ('item ' .. i):rep(1 + i % 16)\n"
    "  records[i] = {id = i, name = function() return name end}\n"
    "end\n"
    "for _, record in ipairs(records) do\n"
    "  assert(record.name() == ('item ' .. record.id):rep(1 + record.id % 16))\n"
    "end\n"
    "assert(count(kept) == 2^13 - 1)\n";

/* What a request's handler might run: small beside the state and its libraries. */
static const char SHORT_SCRIPT[] =
    "local words = {}\n"
    "for i = 1, 100 do words[i] = ('word %d'):format(i) end\n"
    "assert(select(2, table.concat(words, ' '):gsub('word', '')) == 100)\n";

static void *allocate(void *user, void *block, size_t old_size, size_t size) {
  (void)old_size;
  heap_t heap = *(heap_t *)user;
  if (size > 0) return block ? heap_realloc(heap, block, size) : heap_alloc(heap, size);
  if (block) heap_free(heap, block);
  return NULL;
}

static void use_state(lua_Alloc allocator, heap_t *heap, const char *script) {
  lua_State *lua = lua_newstate(allocator, heap, HASH_SEED);
  REQUIRE(lua);
  luaL_openlibs(lua);
  REQUIRE(luaL_dostring(lua, script) == LUA_OK);
  lua_close(lua);
}

void run_lua(stopwatch_t *watch) {
  heap_t heap = heap_create(HEAP_LONG_LIVED);
  stopwatch_start(watch);
  while (stopwatch_take_batch(watch, 1)) use_state(allocate, &heap, SCRIPT);
  stopwatch_stop(watch);
  heap_destroy(heap);
}

static void *allocate_and_watch_parent(void *user, void *block, size_t old_size, size_t size) {
  void *result = allocate(user, block, old_size, size);
  size_t lent = parent_lent_bytes();
  if (lent > extras.lent_bytes) extras.lent_bytes = lent;
  return result;
}

static void use_nested_pool(lua_Alloc allocator) {
  heap_t heap = heap_create_nested();
  use_state(allocator, &heap, SHORT_SCRIPT);
  heap_destroy(heap);
}

void run_nested(stopwatch_t *watch) {
  use_nested_pool(allocate_and_watch_parent); /* too slow to do while timing */
  stopwatch_start(watch);
  while (stopwatch_take_batch(watch, 1)) use_nested_pool(allocate);
  stopwatch_stop(watch);
  REQUIRE(parent_lent_bytes() == 0);
}
