// The back end's table: memory, the queue, graphs and marks.
#include "kernels/cuda/ops.cuh"
#include "kernels/cuda/runtime/runtime.cuh"

#include <cmath>

namespace {

size_t free_bytes(Device *device) {
    size_t free = 0, total = 0;
    cuda_ok(as_cuda(device), cudaMemGetInfo(&free, &total), "reading the GPU's free memory");
    return free;
}

void *allocate_memory(Device *base, MemoryKind kind, size_t bytes) {
    constexpr double mib = 1 << 20;
    CudaDevice *device = as_cuda(base);
    void *memory = nullptr;
    bool staging = kind == MEMORY_STAGING;
    cudaError_t status = staging ? cudaMallocHost(&memory, bytes) : cudaMalloc(&memory, bytes);
    if (status != cudaSuccess) {
        cudaGetLastError(); // or cuBLAS would report it as its own
        device_fail(device, "cannot allocate %.1f MiB of %s memory: %s", bytes / mib,
                    staging ? "pinned host" : "GPU", cudaGetErrorString(status));
        return nullptr;
    }
    if (staging) return memset(memory, 0, bytes);
    cuda_ok(device, cudaMemsetAsync(memory, 0, bytes, device->stream), "clearing GPU memory");
    return memory;
}

void wait(Device *base) {
    CudaDevice *device = as_cuda(base);
    cuda_ok(device, cudaStreamSynchronize(device->stream), "running on the GPU");
    if (device->kernel_failure && *device->kernel_failure) {
        device_fail(device, "%s", *device->kernel_failure);
        *device->kernel_failure = nullptr;
    }
}

void release_memory(Device *device, MemoryKind kind, void *memory, size_t) {
    wait(device);
    cuda_ok(as_cuda(device), kind == MEMORY_STAGING ? cudaFreeHost(memory) : cudaFree(memory),
            "releasing memory");
}

// In the order of ScratchRegion.
size_t (*const region_bytes[SCRATCH_REGIONS])(const CudaDevice *, const DeviceLimits *) = {
    decode_scratch_bytes, attention_scratch_bytes, feed_forward_scratch_bytes, sparse_scratch_bytes,
    rounded_scratch_bytes};

size_t scratch_bytes(const Device *device, const DeviceLimits *limits) {
    size_t total = 0;
    for (auto bytes_of : region_bytes) {
        total += bytes_of(static_cast<const CudaDevice *>(device), limits);
    }
    return total;
}

void release_region(Device *device, Scratch &scratch) {
    if (scratch.data) release_memory(device, MEMORY_DEVICE, scratch.data, scratch.bytes);
    scratch = {};
    as_cuda(device)->rounded = {};
}

void reserve_scratch(Device *device, const DeviceLimits *limits) {
    for (int region = 0; region < SCRATCH_REGIONS; region++) {
        Scratch &scratch = as_cuda(device)->scratch[region];
        size_t bytes = region_bytes[region](as_cuda(device), limits);
        if (bytes <= scratch.bytes) continue;
        release_region(device, scratch);
        scratch.data = (char *)allocate_memory(device, MEMORY_DEVICE, bytes);
        scratch.bytes = scratch.data ? bytes : 0;
    }
}

void release_scratch(Device *device) {
    for (Scratch &scratch : as_cuda(device)->scratch) release_region(device, scratch);
}

void download(Device *base, void *to, const void *from, size_t bytes) {
    CudaDevice *device = as_cuda(base);
    cuda_ok(device, cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, device->stream),
            "copying from the GPU");
}

void begin_graph(Device *base) {
    CudaDevice *device = as_cuda(base);
    device->rounded = {}; // a graph may be launched after any other work
    cuda_ok(device, cudaStreamBeginCapture(device->stream, cudaStreamCaptureModeThreadLocal),
            "capturing a graph");
}

Graph *end_graph(Device *base) {
    CudaDevice *device = as_cuda(base);
    device->rounded = {};
    cudaGraph_t captured = nullptr;
    cudaGraphExec_t graph = nullptr;
    cuda_ok(device, cudaStreamEndCapture(device->stream, &captured), "capturing a graph");
    if (device->failure.kind == ERROR_NONE &&
        cuda_ok(device, cudaGraphInstantiateWithFlags(&graph, captured, 0), "building a graph")) {
        // Otherwise the first launch would pay for it.
        cuda_ok(device, cudaGraphUpload(graph, device->stream), "uploading a graph");
    }
    if (captured) cudaGraphDestroy(captured);
    return (Graph *)graph;
}

void launch_graph(Device *base, Graph *graph) {
    CudaDevice *device = as_cuda(base);
    device->rounded = {};
    cuda_ok(device, cudaGraphLaunch((cudaGraphExec_t)graph, device->stream), "launching a graph");
}

void free_graph(Device *, Graph *graph) {
    cudaGraphExecDestroy((cudaGraphExec_t)graph);
}

void mark(Device *base, int index) {
    CudaDevice *device = as_cuda(base);
    cuda_ok(device, cudaEventRecord(device->marks[index], device->stream), "marking the time");
}

double microseconds_between(Device *base, int first, int second) {
    CudaDevice *device = as_cuda(base);
    return microseconds_between_events(device, device->marks[first], device->marks[second]);
}

constexpr Backend make_backend() {
    Backend backend{};
    backend.open_loading_queue = cuda_open_loading_queue;
    backend.close = cuda_device_close;
    backend.free_bytes = free_bytes;
    backend.allocate = allocate_memory;
    backend.release = release_memory;
    backend.scratch_bytes = scratch_bytes;
    backend.reserve_scratch = reserve_scratch;
    backend.release_scratch = release_scratch;
    backend.upload = cuda_upload;
    backend.download = download;
    backend.wait = wait;
    backend.graph_begin = begin_graph;
    backend.graph_end = end_graph;
    backend.graph_launch = launch_graph;
    backend.graph_free = free_graph;
    backend.mark = mark;
    backend.microseconds_between = microseconds_between;
    backend.profile_begin = cuda_profile_begin;
    backend.profile_flush = cuda_profile_flush;
    backend.profile_end = cuda_profile_end;
    backend.measure_ceilings = cuda_measure_ceilings;
#define SET_OP(name, Args)                                                                         \
    backend.op_##name = [](Device *device, const Args *args) {                                     \
        cuda_##name(as_cuda(device), args);                                                        \
    };
    DEVICE_OPS(SET_OP)
#undef SET_OP
    return backend;
}

} // namespace

void cuda_for_each(CudaDevice *device, const ForEachArgs *args) {
    args->on_gpu(device, args->arguments, args->count);
}

const Backend cuda_backend = make_backend();
