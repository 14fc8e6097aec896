/* UMF pools over one shared OS provider. */
#include <sys/mman.h>
#include <umf/pools/pool_disjoint.h>
#include <umf/pools/pool_scalable.h>
#include <umf/providers/provider_os_memory.h>
#include <unistd.h>

#include "adapters/heap.h"
#include "support/units.h"

#define REQUIRE_UMF(call) REQUIRE((call) == UMF_RESULT_SUCCESS)

static umf_memory_provider_handle_t provider;
static const void *pool_params[2]; /* by heap_lifetime_t */

#ifdef USE_DISJOINT
#define POOL_OPS umfDisjointPoolOps()
#define POOL_FLAGS UMF_POOL_CREATE_FLAG_NONE /* it needs tracking to free large blocks */

/* By default it pools few slabs and no block over 2 MiB, and calls mmap for the rest. */
static const void *new_pool_params(heap_lifetime_t lifetime) {
  umf_disjoint_pool_params_handle_t params;
  REQUIRE_UMF(umfDisjointPoolParamsCreate(&params));
  REQUIRE_UMF(umfDisjointPoolParamsSetMaxPoolableSize(params, 64 * MIB));
  REQUIRE_UMF(umfDisjointPoolParamsSetCapacity(params, 1024));
  if (lifetime == HEAP_LONG_LIVED)
    REQUIRE_UMF(umfDisjointPoolParamsSetSlabMinSize(params, 2 * MIB));
  return params;
}
#else
#define POOL_OPS umfScalablePoolOps()
#define POOL_FLAGS UMF_POOL_CREATE_FLAG_DISABLE_TRACKING

static const void *new_pool_params(heap_lifetime_t lifetime) {
  (void)lifetime;
  umf_scalable_pool_params_handle_t params;
  REQUIRE_UMF(umfScalablePoolParamsCreate(&params));
  REQUIRE_UMF(umfScalablePoolParamsSetKeepAllMemory(params, true)); /* for the "large" row */
  return params;
}
#endif

void allocator_start(void) {
  umf_os_memory_provider_params_handle_t params;
  REQUIRE_UMF(umfOsMemoryProviderParamsCreate(&params));
  REQUIRE_UMF(umfMemoryProviderCreate(umfOsMemoryProviderOps(), params, &provider));
  REQUIRE_UMF(umfOsMemoryProviderParamsDestroy(params));
  pool_params[HEAP_LONG_LIVED] = new_pool_params(HEAP_LONG_LIVED);
  pool_params[HEAP_SHORT_LIVED] = new_pool_params(HEAP_SHORT_LIVED);
}

/* The library reports only its API's version, so the build passes the packages' in. */
void allocator_print_version(void) { puts(PACKAGE_VERSIONS); }

#ifdef USE_SHARED_MEMORY
umf_ipc_handler_handle_t ipc_handler;
static char shared_name[32];

/* The memory has a name, because UMF needs ptrace rights to open it otherwise. */
heap_t heap_create(heap_lifetime_t lifetime) {
  snprintf(shared_name, sizeof shared_name, "libpool-bench-%d", (int)getpid());
  umf_os_memory_provider_params_handle_t params;
  REQUIRE_UMF(umfOsMemoryProviderParamsCreate(&params));
  REQUIRE_UMF(umfOsMemoryProviderParamsSetVisibility(params, UMF_MEM_MAP_SHARED));
  REQUIRE_UMF(umfOsMemoryProviderParamsSetShmName(params, shared_name));
  umf_memory_provider_handle_t shared;
  REQUIRE_UMF(umfMemoryProviderCreate(umfOsMemoryProviderOps(), params, &shared));
  REQUIRE_UMF(umfOsMemoryProviderParamsDestroy(params));

  heap_t heap;
  REQUIRE_UMF(umfPoolCreate(POOL_OPS, shared, pool_params[lifetime],
                            UMF_POOL_CREATE_FLAG_OWN_PROVIDER, &heap));
  REQUIRE_UMF(umfPoolGetIPCHandler(heap, &ipc_handler));
  return heap;
}

void heap_destroy(heap_t heap) {
  REQUIRE_UMF(umfPoolDestroy(heap));
  shm_unlink(shared_name); /* UMF does so only if the memory was opened */
}
#else
heap_t heap_create(heap_lifetime_t lifetime) {
  heap_t heap;
  REQUIRE_UMF(umfPoolCreate(POOL_OPS, provider, pool_params[lifetime], POOL_FLAGS, &heap));
  return heap;
}

void heap_destroy(heap_t heap) { REQUIRE_UMF(umfPoolDestroy(heap)); }
#endif

heap_t heap_attach(heap_t shared) { return shared; }

void heap_detach(heap_t heap) { (void)heap; }
