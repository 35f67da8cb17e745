// The driver copies pageable memory on one thread, at a fraction of the link's speed. Large
// uploads go through pinned buffers instead, which several threads fill while the last is sent.
#include "base/memory.h"
#include "kernels/cuda/runtime/runtime.cuh"

#include <algorithm>

constexpr size_t LEAST_RING_BYTES = 1 << 20, RING_BUFFER_BYTES = 4 << 20;
constexpr int RING_BUFFERS = 2;

struct UploadRing {
    char *buffers;
    cudaEvent_t sent[RING_BUFFERS];
    int next;
};

static const char what[] = "copying to the GPU";

static bool is_pageable(const void *memory) {
    cudaPointerAttributes attributes;
    return cudaPointerGetAttributes(&attributes, memory) == cudaSuccess &&
           attributes.type == cudaMemoryTypeUnregistered;
}

static bool open_ring(CudaDevice *device) {
    UploadRing *ring = device->upload_ring = new UploadRing{};
    bool ok =
        cuda_ok(device, cudaMallocHost(&ring->buffers, RING_BUFFERS * RING_BUFFER_BYTES), what);
    for (cudaEvent_t &sent : ring->sent) {
        ok = ok && cuda_ok(device, cudaEventCreateWithFlags(&sent, cudaEventDisableTiming), what);
    }
    if (!ok) cuda_release_upload_ring(device);
    return ok;
}

void cuda_release_upload_ring(CudaDevice *device) {
    UploadRing *ring = device->upload_ring;
    if (!ring) return;
    cudaFreeHost(ring->buffers);
    for (cudaEvent_t sent : ring->sent) {
        if (sent) cudaEventDestroy(sent);
    }
    delete ring;
    device->upload_ring = nullptr;
}

static void queue_copy(CudaDevice *device, void *to, const void *from, size_t bytes) {
    cuda_ok(device, cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, device->stream), what);
}

void cuda_upload(Device *base, void *to, const void *from, size_t bytes) {
    CudaDevice *device = as_cuda(base);
    if (bytes < LEAST_RING_BYTES || !is_pageable(from)) return queue_copy(device, to, from, bytes);
    if (!device->upload_ring && !open_ring(device)) return;
    UploadRing &ring = *device->upload_ring;
    for (size_t done = 0; done < bytes; done += RING_BUFFER_BYTES) {
        size_t part = std::min(bytes - done, RING_BUFFER_BYTES);
        char *buffer = ring.buffers + ring.next * RING_BUFFER_BYTES;
        if (!cuda_ok(device, cudaEventSynchronize(ring.sent[ring.next]), what)) return;
        copy_in_parallel(buffer, (const char *)from + done, part);
        queue_copy(device, (char *)to + done, buffer, part);
        cuda_ok(device, cudaEventRecord(ring.sent[ring.next], device->stream), what);
        ring.next = (ring.next + 1) % RING_BUFFERS;
    }
}
