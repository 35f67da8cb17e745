#include "kernels/cpu/memory.h"

#include "base/text.h"
#include "kernels/cpu/host.h"
#include "kernels/cpu/products.h"

#include <string.h>
#include <sys/mman.h>

// Larger blocks are mapped, so that pages that are never written take no memory.
enum { ALIGNMENT = 256, LEAST_MAPPED_BYTES = 4 << 20 };

size_t cpu_free_bytes(Device *device) {
    (void)device;
    return host_free_bytes();
}

void *cpu_allocate(Device *device, MemoryKind kind, size_t bytes) {
    (void)kind;
    void *memory;
    if (bytes >= LEAST_MAPPED_BYTES) {
        memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (memory != MAP_FAILED) return memory;
    } else if (posix_memalign(&memory, ALIGNMENT, bytes) == 0) {
        return memset(memory, 0, bytes);
    }
    device_fail(device, "out of memory: could not allocate %s, with %s free", byte_size(bytes).text,
                byte_size(host_free_bytes()).text);
    return NULL;
}

void cpu_release(Device *device, MemoryKind kind, void *memory, size_t bytes) {
    (void)device, (void)kind;
    if (bytes >= LEAST_MAPPED_BYTES) {
        munmap(memory, bytes);
    } else {
        free(memory);
    }
}

static size_t thread_bytes(const DeviceLimits *limits) {
    const size_t needs[] = {product_thread_bytes(),
                            sparse_thread_bytes(limits),
                            attention_thread_bytes(&limits->shape),
                            gqa_thread_bytes(&limits->gqa),
                            sizeof(float) * limits->vocabulary, // a row of logits
                            sizeof(float) * 2 * limits->experts};
    size_t most = 0;
    for (size_t i = 0; i < COUNT_OF(needs); i++) most = needs[i] > most ? needs[i] : most;
    return (most + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

size_t cpu_scratch_bytes(const Device *device, const DeviceLimits *limits) {
    return feed_forward_shared_bytes(limits) + device->info.processors * thread_bytes(limits);
}

// Keeps the old memory if there is no room for the new.
static void resize(Device *device, HostScratch *scratch, size_t bytes, int copies) {
    char *data = bytes ? cpu_allocate(device, MEMORY_DEVICE, bytes * copies) : NULL;
    if (bytes && !data) return;
    cpu_release(device, MEMORY_DEVICE, scratch->data, scratch->bytes * copies);
    *scratch = (HostScratch){data, bytes};
}

void cpu_reserve_scratch(Device *device, const DeviceLimits *limits) {
    CpuDevice *cpu = (CpuDevice *)device;
    size_t shared = feed_forward_shared_bytes(limits), own = thread_bytes(limits);
    if (shared > cpu->shared.bytes) resize(device, &cpu->shared, shared, 1);
    if (own > cpu->per_thread.bytes) resize(device, &cpu->per_thread, own, device->info.processors);
}

void cpu_release_scratch(Device *device) {
    CpuDevice *cpu = (CpuDevice *)device;
    resize(device, &cpu->shared, 0, 1);
    resize(device, &cpu->per_thread, product_thread_bytes(), device->info.processors);
}

void cpu_release_all_scratch(CpuDevice *device) {
    resize(&device->base, &device->shared, 0, 1);
    resize(&device->base, &device->per_thread, 0, device->base.info.processors);
}
