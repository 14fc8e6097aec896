// Devices, contexts and codes.
#include "driver.h"

#define create_cuda(out, ...) \
  provider_create_cuda(&(provider_cuda_options_t){sizeof(provider_cuda_options_t), __VA_ARGS__}, out)

static provider_t *provider;

static CUcontext current_context(void) {
  CUcontext context;
  CU(cuCtxGetCurrent(&context));
  return context;
}

static void use_and_leave_the_context(void *own) {
  if (own) CU(cuCtxPushCurrent(own));
  provider_t *made = kind_provider();
  pool_t *pool = new_pool(made);
  CHECK_EQ(current_context(), own);
  void *block = BLOCK(pool_realloc(pool, BLOCK(pool_calloc(pool, 1, 100)), 3 * MIB));
  CHECK(kind_is_zero(block, 100));
  CHECK_OK(pool_free_async(pool, block, NULL));
  CHECK_NO_BLOCK(pool_malloc(pool, (size_t)1 << 60), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_EQ(current_context(), own);
  CHECK_OK(pool_destroy(pool));
  CHECK_OK(provider_destroy(made));
  CHECK_EQ(current_context(), own);
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  CU(cuThreadExchangeStreamCaptureMode(&mode));
  CHECK_EQ(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

static CUcontext new_context(CUdevice device) {
  CUcontext context;
  CU(cuCtxCreate(&context, 0, device));
  CU(cuCtxPopCurrent(NULL));
  return context;
}

TEST_ON(GPU_KINDS, any_thread_keeps_its_current_context) {
  on_new_thread(use_and_leave_the_context, NULL);
  on_new_thread(use_and_leave_the_context, new_context(0));
  CHECK_OK(kind_clean_up());
}

TEST(it_starts_the_driver_itself_and_holds_the_primary_context) {
  CHECK_OK(provider_create_cuda(NULL, &provider));
  pool_t *pool = new_pool(provider);
  CHECK_OK(provider_destroy(provider));
  BLOCK(pool_calloc(pool, 1, MIB));
  CHECK_OK(pool_destroy(pool));
  if (is_simulated()) CHECK_EQ(simulation.objects, 0);
}

TEST(the_callers_context_is_used_and_left_alive) {
  CU(cuInit(0));
  CUcontext context = new_context(is_simulated() ? 2 : 0);
  CHECK_OK(create_cuda(&provider, .context = context));
  pool_t *pool = new_pool(provider);
  void *block = BLOCK(pool_calloc(pool, 1, MIB));
  if (is_simulated()) CHECK_EQ(simulation.devices_with_access(block), 1 << 2);
  if (is_simulated()) CHECK_EQ(simulation.calls("cuDevicePrimaryCtxRetain"), 0);
  CHECK_OK(pool_destroy(pool));
  CHECK_OK(provider_destroy(provider));
  CU(cuCtxDestroy(context));
}

TEST(a_destroyed_context_is_fatal) {
  need_simulation();
  CU(cuInit(0));
  CUcontext context = new_context(0);
  CHECK_OK(create_cuda(&provider, .context = context));
  CU(cuCtxDestroy(context));
  CHECK_NO_BLOCK(pool_malloc(new_pool(provider), 100), POOL_ERROR_PROVIDER_SPECIFIC);
  CHECK_CONTAINS(exception_get_what(), "for good: cuMemAddressReserve: CUDA_ERROR_CONTEXT_IS_");
}

TEST(a_device_is_chosen_by_number_and_peers_may_be_let_in) {
  need_simulation();
  FOR_EACH(flags, 0, PROVIDER_FLAG_PEER_ACCESS) {
    CHECK_OK(create_cuda(&provider, .device = 1, .flags = flags));
    void *block = BLOCK(pool_malloc(new_pool(provider), 100));
    CHECK_EQ(simulation.devices_with_access(block), flags ? 3 : 2);
  }
}

TEST(a_device_that_is_not_there_is_named) {
  FOR_EACH(device, 1000, -1) {
    provider_cuda_options_t options = {sizeof options, .device = device};
    CHECK_FAILS(provider_create_cuda(&options, &provider), POOL_ERROR_INVALID_ARGUMENT);
    CHECK_EQ(last_failure().native_code, CUDA_ERROR_INVALID_DEVICE);
    CHECK_CONTAINS(exception_get_what(), text("device %d: cuDeviceGet: CUDA_ERROR_", (int)device));
  }
}

TEST(what_the_machine_lacks_is_not_supported) {
  need_simulation();
  simulation.fail("cuInit", 0, 1, CUDA_ERROR_NO_DEVICE);
  CHECK_FAILS(provider_create_cuda(NULL, &provider), POOL_ERROR_NOT_SUPPORTED);
  CHECK_CONTAINS(exception_get_what(), "\"libcuda.so.1\": cuInit: CUDA_ERROR_NO_DEVICE (100)");
  simulation.lacks_managed_memory = true;
  provider_cuda_options_t managed = {sizeof managed, .memory = PROVIDER_GPU_MANAGED};
  CHECK_FAILS(provider_create_cuda(&managed, &provider), POOL_ERROR_NOT_SUPPORTED);
  CHECK_EQ(simulation.objects, 0);
}

static bool is_fatal(CUresult code) {
  CHECK_OK(provider_create_cuda(NULL, &provider));
  pool_t *pool = new_pool(provider);
  simulation.fail("cuMemsetD8Async", 0, 1, code);
  CHECK_NO_BLOCK(pool_calloc(pool, 1, 100), POOL_ERROR_PROVIDER_SPECIFIC);
  CHECK_EQ(last_failure().native_code, code);
  CHECK_EQ(last_failure().native_kind, POOL_NATIVE_CUDA);
  bool is_dead = !pool_calloc(pool, 1, 100);
  CHECK_OK(pool_destroy(pool));
  return is_dead;
}

TEST(sticky_errors_are_fatal_and_others_are_not) {
  need_simulation();
  FOR_EACH(code, CUDA_ERROR_ECC_UNCORRECTABLE, CUDA_ERROR_NVLINK_UNCORRECTABLE, CUDA_ERROR_CONTAINED,
           CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_LAUNCH_TIMEOUT, CUDA_ERROR_CONTEXT_IS_DESTROYED,
           CUDA_ERROR_ASSERT, CUDA_ERROR_HARDWARE_STACK_ERROR, CUDA_ERROR_ILLEGAL_INSTRUCTION,
           CUDA_ERROR_MISALIGNED_ADDRESS, CUDA_ERROR_INVALID_ADDRESS_SPACE, CUDA_ERROR_INVALID_PC,
           CUDA_ERROR_LAUNCH_FAILED, CUDA_ERROR_TENSOR_MEMORY_LEAK, CUDA_ERROR_MPS_CLIENT_TERMINATED,
           CUDA_ERROR_EXTERNAL_DEVICE) {
    CHECK(is_fatal(code));
  }
  FOR_EACH(code, CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, 12345) {
    CHECK(!is_fatal(code));
  }
  CHECK_CONTAINS(exception_get_what(), "an unknown error (12345)");
}

TEST(a_driver_that_says_it_has_shut_down_is_left_alone) {
  need_simulation();
  CHECK_OK(provider_create_cuda(NULL, &provider));
  pool_t *pool = new_pool(provider);
  BLOCK(pool_malloc(pool, 100));
  simulation.fail(NULL, 0, SIZE_MAX, CUDA_ERROR_DEINITIALIZED);
  size_t before = simulation.calls(NULL);
  CHECK_OK(pool_destroy(pool));
  CHECK_OK(provider_destroy(provider));
  CHECK_EQ(simulation.calls(NULL), before + 1);
}

TEST(managed_memory_is_filled_and_copied_by_the_driver) {
  need_simulation();
  CHECK_OK(create_cuda(&provider, .memory = PROVIDER_GPU_MANAGED));
  pool_t *pool = new_pool(provider);
  CHECK(is_filled(BLOCK(pool_realloc(pool, BLOCK(pool_calloc(pool, 1, 100)), MIB)), 100, 0));
  CHECK_EQ(simulation.calls("cuMemsetD8Async"), 1);
  CHECK_EQ(simulation.calls("cuMemcpyAsync"), 1);
}
