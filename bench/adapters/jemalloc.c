/* An arena a pool. Each thread has an explicit cache for each arena, because the automatic cache
 * would mix the arenas' blocks. */
#include "adapters/heap.h"
#include "support/require.h"

enum { NO_CACHE = -1 }; /* MALLOCX_TCACHE makes MALLOCX_TCACHE_NONE of it */

/* JE_MALLOC_CONF overrides these. tcache_max is already at its limit of 32 KiB. */
const char *je_malloc_conf = "abort_conf:true,"
                             "dirty_decay_ms:-1," /* never purge: for the "large" row */
                             "disable_large_size_classes:false," /* for the "medium" row */
                             "thp:always";                       /* as libpool and mimalloc ask */

static heap_t handle_on(unsigned arena, int cache) {
  return (heap_t){
      .flags = MALLOCX_ARENA(arena) | MALLOCX_TCACHE(cache), .arena = arena, .cache = cache};
}

static unsigned create(const char *control) {
  unsigned index;
  size_t size = sizeof index;
  REQUIRE(je_mallctl(control, &index, &size, NULL, 0) == 0);
  return index;
}

void allocator_start(void) {}

void allocator_print_version(void) {
  printf("%d.%d.%d\n", JEMALLOC_VERSION_MAJOR, JEMALLOC_VERSION_MINOR, JEMALLOC_VERSION_BUGFIX);
}

heap_t heap_create(heap_lifetime_t lifetime) {
  unsigned arena = create("arenas.create");
  return handle_on(arena, lifetime == HEAP_LONG_LIVED ? (int)create("tcache.create") : NO_CACHE);
}

void heap_destroy(heap_t heap) {
  heap_detach(heap);
  char control[32];
  snprintf(control, sizeof control, "arena.%u.destroy", heap.arena);
  REQUIRE(je_mallctl(control, NULL, NULL, NULL, 0) == 0);
}

heap_t heap_attach(heap_t shared) { return handle_on(shared.arena, (int)create("tcache.create")); }

void heap_detach(heap_t heap) {
  if (heap.cache == NO_CACHE) return;
  REQUIRE(je_mallctl("tcache.destroy", NULL, NULL, &heap.cache, sizeof heap.cache) == 0);
}
