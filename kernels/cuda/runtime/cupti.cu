#include "kernels/cuda/runtime/cupti.cuh"

#if __has_include(<cupti.h>)

#include "kernels/cuda/runtime/library.cuh"

#include <cupti.h>

#include <cstdlib>
#include <mutex>
#include <unordered_map>

namespace {

constexpr size_t BUFFER_BYTES = 4 << 20;
// CUPTI slows the launch of graphs until it is detached. Before CUDA 12.6, to attach it again could
// crash a process that has graphs.
constexpr uint32_t FIRST_VERSION_TO_DETACH = 24;
constexpr auto TAG_KIND = CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM0;
// Tags are reported only for API calls that are themselves traced.
constexpr CUpti_ActivityKind TRACED[] = {CUPTI_ACTIVITY_KIND_RUNTIME, CUPTI_ACTIVITY_KIND_DRIVER,
                                         CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION,
                                         CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL};

struct KernelRun {
    uint32_t call;
    double microseconds;
};

// Global, because CUPTI's callbacks take no context. They run on a thread of its own.
struct {
    decltype(cuptiGetVersion) *get_version;
    decltype(cuptiFinalize) *detach;
    decltype(cuptiActivityRegisterCallbacks) *register_callbacks;
    decltype(cuptiActivityEnable) *enable, *disable;
    decltype(cuptiActivityFlushAll) *flush;
    decltype(cuptiActivityGetNextRecord) *next_record;
    decltype(cuptiActivityPushExternalCorrelationId) *push_tag;
    decltype(cuptiActivityPopExternalCorrelationId) *pop_tag;
    bool started;
    std::mutex lock;
    std::vector<KernelRun> kernels;
    std::unordered_map<uint32_t, uint64_t> tag_of_call;
} cupti;

void CUPTIAPI give_buffer(uint8_t **buffer, size_t *bytes, size_t *max_records) {
    *buffer = (uint8_t *)malloc(BUFFER_BYTES);
    *bytes = *buffer ? BUFFER_BYTES : 0;
    *max_records = 0;
}

void CUPTIAPI read_buffer(CUcontext, uint32_t, uint8_t *buffer, size_t, size_t bytes) {
    std::lock_guard<std::mutex> guard(cupti.lock);
    CUpti_Activity *record = nullptr;
    while (cupti.next_record(buffer, bytes, &record) == CUPTI_SUCCESS) {
        if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
            auto *kernel = (CUpti_ActivityKernel9 *)record; // later versions only add fields
            cupti.kernels.push_back({kernel->correlationId, 1e-3 * (kernel->end - kernel->start)});
        } else if (record->kind == CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION) {
            auto *link = (CUpti_ActivityExternalCorrelation *)record;
            cupti.tag_of_call[link->correlationId] = link->externalId;
        }
    }
    free(buffer);
}

bool find_functions() {
    void *library = toolkit_library_open("cupti", CUDART_VERSION / 1000);
    return library && find_function(library, "cuptiGetVersion", cupti.get_version) &&
           find_function(library, "cuptiFinalize", cupti.detach) &&
           find_function(library, "cuptiActivityRegisterCallbacks", cupti.register_callbacks) &&
           find_function(library, "cuptiActivityEnable", cupti.enable) &&
           find_function(library, "cuptiActivityDisable", cupti.disable) &&
           find_function(library, "cuptiActivityFlushAll", cupti.flush) &&
           find_function(library, "cuptiActivityGetNextRecord", cupti.next_record) &&
           find_function(library, "cuptiActivityPushExternalCorrelationId", cupti.push_tag) &&
           find_function(library, "cuptiActivityPopExternalCorrelationId", cupti.pop_tag);
}

bool can_detach() {
    uint32_t version = 0;
    return cupti.get_version(&version) == CUPTI_SUCCESS && version >= FIRST_VERSION_TO_DETACH;
}

void stop_tracing() {
    for (CUpti_ActivityKind kind : TRACED) cupti.disable(kind);
    std::vector<double> unwanted;
    cupti_collect(unwanted);
    cupti.started = false;
}

} // namespace

bool cupti_start() {
    if (cupti.started || !find_functions() || !can_detach()) return false;
    if (cupti.register_callbacks(give_buffer, read_buffer) != CUPTI_SUCCESS) return false;
    cupti.started = true;
    for (CUpti_ActivityKind kind : TRACED) {
        if (cupti.enable(kind) == CUPTI_SUCCESS) continue;
        stop_tracing(); // and leave it attached, as it may be another tool's
        return false;
    }
    return true;
}

void cupti_stop() {
    cudaDeviceSynchronize();
    stop_tracing();
    cupti.detach();
}

void cupti_push_tag(uint64_t tag) {
    cupti.push_tag(TAG_KIND, tag);
}

void cupti_pop_tag() {
    uint64_t tag;
    cupti.pop_tag(TAG_KIND, &tag);
}

void cupti_collect(std::vector<double> &microseconds) {
    cupti.flush(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    std::lock_guard<std::mutex> guard(cupti.lock);
    for (const KernelRun &kernel : cupti.kernels) {
        auto link = cupti.tag_of_call.find(kernel.call);
        if (link == cupti.tag_of_call.end() || link->second >= microseconds.size()) continue;
        microseconds[link->second] += kernel.microseconds;
    }
    cupti.kernels.clear();
    cupti.tag_of_call.clear();
}

#else // a toolkit without CUPTI's headers: profiles use events

bool cupti_start() {
    return false;
}
void cupti_stop() {}
void cupti_push_tag(uint64_t) {}
void cupti_pop_tag() {}
void cupti_collect(std::vector<double> &) {}

#endif
