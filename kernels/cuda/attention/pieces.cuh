// Cuts a problem into pieces of about equal work, on the device, where the lengths are known.
#pragma once

#include "kernels/cuda/attention/problem.cuh"

// How a kernel family wants its work.
struct Tiling {
    int resident;     // narrow blocks that the card runs at once
    int wide_queries; // per piece of a span of more than MOST_NARROW_SPAN queries; 0: all are
                      // narrow
};

constexpr int MOST_NARROW_SPAN = 3 * NARROW_QUERIES;

PiecePlan carve_plan(Carver &carver, const Problem &problem, Tiling tiling);
void make_plan(CudaDevice *device, const Problem &problem, const PiecePlan &plan, Tiling tiling);
void merge_partials(CudaDevice *device, const Problem &problem, const PiecePlan &plan);

// The kernel families. Each runs the pieces of a plan that was made with its tiling.
Tiling general_tiling(const CudaDevice *device);
void run_general(CudaDevice *device, const Problem &problem, const PiecePlan &plan);

bool tensor_cores_take(const CudaDevice *device, const Problem &problem);
Tiling tensor_core_tiling(const CudaDevice *device, bool portable);
void run_tensor_cores(CudaDevice *device, const Problem &problem, const PiecePlan &plan,
                      bool portable);

struct alignas(32) MeetingCounter {
    unsigned count; // zero between kernels
};
constexpr int MEETING_COUNTERS = 1024;

// Grouped-query attention's decode spans, which need no plan.
bool gqa_decode_takes(const CudaDevice *device, const Problem &problem);
PiecePlan carve_gqa_decode(Carver &carver, const CudaDevice *device, const Problem &problem);
void run_gqa_decode(CudaDevice *device, const Problem &problem, const PiecePlan &plan,
                    MeetingCounter *counters);

// Merges each live row's attention over its tail into the problem's output and lse.
void merge_tails(CudaDevice *device, const Problem &problem, Tail tail);
