// Times each launch with CUPTI or, without it, with a pair of events.
#include "kernels/cuda/runtime/cupti.cuh"
#include "kernels/cuda/runtime/runtime.cuh"

struct Profiler {
    bool uses_cupti;
    bool overlapped_before;
    std::vector<KernelTime> launches; // since the last flush
    std::vector<cudaEvent_t> events;  // two for each launch, used again after a flush
};

double microseconds_between_events(CudaDevice *device, cudaEvent_t first, cudaEvent_t second) {
    float milliseconds = NAN;
    cuda_ok(device, cudaEventElapsedTime(&milliseconds, first, second), "reading the GPU's clock");
    return 1e3 * milliseconds;
}

static void record_event(CudaDevice *device, size_t index) {
    std::vector<cudaEvent_t> &events = device->profiler->events;
    if (index == events.size()) {
        cuda_ok(device, cudaEventCreate(&events.emplace_back()), "profiling");
    }
    cuda_ok(device, cudaEventRecord(events[index], device->stream), "profiling");
}

void profile_enter(CudaDevice *device, const char *name) {
    Profiler *profiler = device->profiler;
    if (!profiler || !device->phase) return;
    size_t index = profiler->launches.size();
    profiler->launches.push_back({device->phase, device->operation, name, 0});
    if (profiler->uses_cupti) {
        cupti_push_tag(index);
    } else {
        record_event(device, 2 * index);
    }
}

void profile_leave(CudaDevice *device) {
    Profiler *profiler = device->profiler;
    if (!profiler || !device->phase) return;
    if (profiler->uses_cupti) {
        cupti_pop_tag();
    } else {
        record_event(device, 2 * profiler->launches.size() - 1);
    }
}

const char *cuda_profile_begin(Device *base) {
    CudaDevice *device = as_cuda(base);
    cuda_profile_end(device);
    device->profiler = new Profiler{cupti_start(), device->overlap_launches, {}, {}};
    device->overlap_launches = false; // a kernel's time would include its wait
    return device->profiler->uses_cupti ? "cupti" : "events";
}

static std::vector<double> read_times(CudaDevice *device) {
    const Profiler &profiler = *device->profiler;
    std::vector<double> times(profiler.launches.size());
    if (profiler.uses_cupti) {
        cupti_collect(times);
        return times;
    }
    for (size_t i = 0; i < times.size(); i++) {
        times[i] =
            microseconds_between_events(device, profiler.events[2 * i], profiler.events[2 * i + 1]);
    }
    return times;
}

void cuda_profile_flush(Device *base) {
    CudaDevice *device = as_cuda(base);
    std::vector<KernelTime> &launches = device->profiler->launches;
    cuda_backend.wait(device);
    std::vector<double> times = read_times(device);
    for (size_t i = 0; i < launches.size() && device->failure.kind == ERROR_NONE; i++) {
        launches[i].microseconds = times[i];
        if (times[i] > 0) {
            device->sink(device->sink_context, &launches[i]);
        } else {
            device_fail(device, "the profiler gave no time for the kernel %s", launches[i].kernel);
        }
    }
    launches.clear();
}

void cuda_profile_end(Device *base) {
    CudaDevice *device = as_cuda(base);
    Profiler *profiler = device->profiler;
    if (!profiler) return;
    if (profiler->uses_cupti) cupti_stop();
    for (cudaEvent_t event : profiler->events) cudaEventDestroy(event);
    device->overlap_launches = profiler->overlapped_before;
    delete profiler;
    device->profiler = nullptr;
}
