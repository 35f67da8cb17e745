// What the files of sparse attention share.
#pragma once

#include "kernels/cuda/decode/splits.cuh"

// Rows are scored in groups: consecutive rows of one span, which read the same keys.
struct ScoredRows {
    int first_row, rows, request_slot;
};

// The groups whose scores fit in the scratch memory at once.
struct ScoreWindow {
    SelectEntriesArgs args;
    int group_rows, first_group, groups;
    int groups_per_span; // 0 where spans differ too much in length for an equal allowance
    uint32_t *scores;    // [groups, group_rows, pitch], as order keys
    int pitch;

    __device__ uint32_t *scores_of(int group, int row) const {
        return scores + ((int64_t)group * group_rows + row) * pitch;
    }

    // For the whole block. Some groups have no rows.
    __device__ ScoredRows find(int group) const {
        __shared__ ScoredRows found;
        auto part_of = [&](Span span, int index) {
            int skipped = index * group_rows;
            return ScoredRows{span.first_row + skipped, min(span.row_count - skipped, group_rows),
                              span.request_slot};
        };
        group += first_group;
        if (groups_per_span) {
            return part_of(args.rows.spans[group / groups_per_span], group % groups_per_span);
        }
        if (threadIdx.x == 0) found = {};
        __syncthreads();
        for (int i = threadIdx.x; i < args.rows.span_count; i += blockDim.x) {
            Span span = args.rows.spans[i];
            int index = group - (span.first_row / group_rows + i);
            if (index >= 0 && index * group_rows < span.row_count) found = part_of(span, index);
        }
        __syncthreads();
        return found;
    }
};

constexpr int MAX_GROUP_ROWS = 4;

// The rows of a group in the Hopper kernel; 0 if that cannot serve.
int hopper_group_rows(const CudaDevice *device, const SelectEntriesArgs &args);
// Scores all but the private tails.
void score_on_hopper(CudaDevice *device, const ScoreWindow &window);

// The attention kernels' argument. Each chooses its own head blocks and splits.
struct SparseCall {
    const uint4 *query;
    const char *cache;
    SlotLists lists;
    const int32_t *live;
    int heads, head_blocks, splits;
    float scale_log2, value_scale;
    uint4 *output;
};

void attend_sparse_on_hopper(CudaDevice *device, SparseCall call, CacheEncoding format, int rows);
constexpr int NARROW_HEADS = 8; // of a block; beyond one block, the Hopper kernel is faster
// False on a card with too little shared memory.
bool attend_sparse_narrow(CudaDevice *device, const SparseCall &call, CacheEncoding format,
                          int rows);
size_t narrow_scratch_bytes(const CudaDevice *device);

inline bool runs_on_hopper(const CudaDevice *device, DecodeKernel choice) {
    return device->runs_sm_90a && device->info.dtype == DTYPE_BF16 && choice == DECODE_KERNEL_AUTO;
}
