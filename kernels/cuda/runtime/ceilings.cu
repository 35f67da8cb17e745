// Measures how fast the card reads memory and multiplies matrices.
#include "kernels/cuda/blas.cuh"
#include "kernels/cuda/common.cuh"
#include "kernels/cuda/ops.cuh"
#include "kernels/cuda/runtime/runtime.cuh"

#include <algorithm>

namespace {

constexpr size_t LARGEST_BUFFER = size_t{2} << 30; // far more than any L2 holds
constexpr int READ_THREADS = 512, READS_PER_THREAD = 8;
constexpr size_t READ_BLOCK_BYTES = READ_THREADS * READS_PER_THREAD * sizeof(uint4);
constexpr int WARM_UPS = 2, TRIALS = 7;

__global__ void read_kernel(uint4 *data) {
    take_turn();
    uint4 *mine = data + (size_t)blockIdx.x * READ_THREADS * READS_PER_THREAD + threadIdx.x;
    uint4 seen = {};
#pragma unroll
    for (int i = 0; i < READS_PER_THREAD; i++) {
        uint4 value = __ldcs(mine + i * READ_THREADS);
        seen = {seen.x | value.x, seen.y | value.y, seen.z | value.z, seen.w | value.w};
    }
    // Random data is never all zero, but the compiler must keep the loads.
    if ((seen.x | seen.y | seen.z | seen.w) == 0) *mine = seen;
}

// The trials are queued together, so that the host's launch time is in none of them.
template <typename Work> double median_seconds(CudaDevice *device, Work work) {
    cudaEvent_t events[TRIALS + 1] = {};
    for (cudaEvent_t &event : events) cuda_ok(device, cudaEventCreate(&event), "ceilings");
    for (int i = 1; i < WARM_UPS; i++) work();
    for (cudaEvent_t event : events) {
        work();
        cuda_ok(device, cudaEventRecord(event, device->stream), "ceilings");
    }
    cuda_backend.wait(device);
    double times[TRIALS];
    for (int i = 0; i < TRIALS; i++) {
        times[i] = microseconds_between_events(device, events[i], events[i + 1]);
    }
    for (cudaEvent_t event : events) cudaEventDestroy(event);
    if (device->failure.kind != ERROR_NONE) return INFINITY;
    std::sort(times, times + TRIALS);
    return 1e-6 * times[TRIALS / 2];
}

double measure_bandwidth(CudaDevice *device, char *buffer, size_t bytes) {
    LaunchShape shape = {(unsigned)(bytes / READ_BLOCK_BYTES), READ_THREADS};
    auto read = [&] { launch(device, "read", read_kernel, shape, (uint4 *)buffer); };
    return bytes / median_seconds(device, read);
}

double measure_products(CudaDevice *device, char *buffer, size_t bytes) {
    size_t element = dtype_size(device->info.dtype);
    int size = device->info.dtype == DTYPE_BF16 ? 8192 : 4096;
    while (3 * element * size * size > bytes) size /= 2;
    size_t matrix = element * size * size;
    BlasProduct product = {
        {buffer, size}, {buffer + matrix, size}, {buffer + 2 * matrix, size}, size, size, size};
    return 2.0 * size * size * size /
           median_seconds(device, [&] { blas_multiply(device, product); });
}

} // namespace

Ceilings cuda_measure_ceilings(Device *base) {
    CudaDevice *device = as_cuda(base);
    size_t bytes = std::min(LARGEST_BUFFER, cuda_backend.free_bytes(device) / 4 * 3);
    // A buffer that L2 could hold would measure L2; rather fail to allocate.
    bytes = std::max(bytes, 4 * device->info.cache_bytes) / READ_BLOCK_BYTES * READ_BLOCK_BYTES;
    char *buffer = (char *)cuda_backend.allocate(device, MEMORY_DEVICE, bytes);
    if (!buffer) return {};
    DType type = device->info.dtype;
    FillRandomArgs fill = {buffer, type, bytes / dtype_size(type), 0, 1};
    cuda_fill_random(device, &fill);
    Ceilings ceilings = {measure_bandwidth(device, buffer, bytes),
                         measure_products(device, buffer, bytes)};
    cuda_backend.release(device, MEMORY_DEVICE, buffer, bytes);
    return ceilings;
}
