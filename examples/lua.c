/* A Lua state with all its memory in a pool.
 *
 *   lua LIMIT CODE    LIMIT is the pool's limit in bytes, 0 for none, or "malloc" for no pool.
 *
 * The exit status is Lua's status code: at the limit, LUA_ERRMEM. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>
#include <pool.h>

static void *allocate(void *pool, void *block, size_t old_size, size_t size) {
  (void)old_size;
  if (size > 0) return pool_realloc(pool, block, size);
  /* To Lua size 0 means free, where pool_realloc would keep a live block. */
  POOL_CHECK(pool_free(pool, block));
  return NULL;
}

static int open_libraries(lua_State *lua) {
  luaL_openlibs(lua);
  return 0;
}

/* Runs the code and closes the state. */
static int run(lua_State *lua, const char *code) {
  if (!lua) return LUA_ERRMEM;
  /* Even the libraries may not fit the limit, and outside a protected call Lua would abort. */
  lua_pushcfunction(lua, open_libraries);
  int status = lua_pcall(lua, 0, 0, 0);
  if (status == LUA_OK) status = luaL_loadstring(lua, code);
  if (status == LUA_OK) status = lua_pcall(lua, 0, 0, 0);
  if (status != LUA_OK)
    fprintf(stderr, "lua: %s\n",
            lua_type(lua, -1) == LUA_TSTRING ? lua_tostring(lua, -1) : "error");
  lua_close(lua);
  return status;
}

int main(int argc, char **argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s LIMIT|malloc CODE\n", argv[0]);
    return EXIT_FAILURE;
  }
  if (strcmp(argv[1], "malloc") == 0) return run(luaL_newstate(), argv[2]);

  pool_options_t options = {
      .struct_size = sizeof options,
      .name = "lua",
      .limit = strtoull(argv[1], NULL, 10),
  };
  pool_t *pool;
  if (POOL_CHECK(pool_create(NULL, &options, &pool)) != POOL_SUCCESS) return EXIT_FAILURE;

  int status = run(lua_newstate(allocate, pool, luaL_makeseed(NULL)), argv[2]);
  /* Lua knows only that memory ran out; the pool knows why. */
  if (status == LUA_ERRMEM) fprintf(stderr, "because: %s\n", exception_get_what());

  pool_stats_t stats = {.struct_size = sizeof stats};
  if (POOL_CHECK(pool_get_stats(pool, &stats)) == POOL_SUCCESS)
    fprintf(stderr, "pool: %zu live blocks, peak %zu bytes\n", stats.live_blocks,
            stats.peak_reserved_bytes);
  return POOL_CHECK(pool_destroy(pool)) == POOL_SUCCESS ? status : EXIT_FAILURE;
}
