#include "kernels/cuda/residency.cuh"

// Under the Multi-Process Service, another process may hold some of the multiprocessors. An older
// toolkit or driver cannot rule that out.
static bool has_whole_card([[maybe_unused]] int ordinal) {
    int shared = 1;
#if CUDART_VERSION >= 12030
    if (cudaDeviceGetAttribute(&shared, cudaDevAttrMpsEnabled, ordinal) != cudaSuccess)
        cudaGetLastError();
#endif
    return !shared;
}

bool all_run_at_once(const void *kernel, LaunchShape shape) {
    int ordinal = 0, processors = 0, per_processor = 0;
    cudaGetDevice(&ordinal);
    cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, ordinal);
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                         (int)shape.shared_bytes);
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&per_processor, kernel, shape.block.x,
                                                  shape.shared_bytes);
    return (int64_t)shape.grid.x * shape.grid.y * shape.grid.z <= processors * per_processor &&
           has_whole_card(ordinal);
}
