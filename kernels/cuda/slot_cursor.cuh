#pragma once

#include "kernels/cuda/common.cuh"

// The slots of every STEP-th entry of a request, up to an end. A step neither divides nor waits:
// the block table's answer is needed only by the next one.
template <int STEP> class SlotCursor {
    const int32_t *page_at;
    int page, offset, left;
    int pages_per_step;

  public:
    SlotCursor() = default;

    __device__ __forceinline__ SlotCursor(const PagedCache &cache, int request_slot, int first,
                                          int end)
        : page_at(cache.block_table + (int64_t)request_slot * cache.pages_per_request +
                  (unsigned)first / cache.page_size),
          offset((unsigned)first % cache.page_size), left(end - first),
          pages_per_step((unsigned)STEP / cache.page_size) {
        page = left > 0 ? *page_at : 0;
    }

    // Returns the current slot, or NO_SLOT past the end, and moves on.
    __device__ __forceinline__ int next(const PagedCache &cache) {
        int slot = left > 0 ? page * cache.page_size + offset : NO_SLOT;
        offset += STEP - pages_per_step * cache.page_size;
        bool carries = offset >= cache.page_size;
        page_at += pages_per_step + carries;
        offset -= carries ? cache.page_size : 0;
        left -= STEP;
        if (left > 0) page = *page_at;
        return slot;
    }
};
