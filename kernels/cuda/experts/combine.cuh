// Adds each row's weighted expert results to its output.
#pragma once

#include "kernels/cuda/experts/route.cuh"

struct CombineArgs {
    View output;
    View expert_output; // dense, from the start of a cache line; undefined afterwards
    const Choice *choices;
    const int32_t *live_rows;
    int rows, top_k, width;
    bool has_shared; // whose result is already in the output
};

// With a `norm` that has rows, the sum goes there instead, as its input.
void combine_experts(CudaDevice *device, const CombineArgs &args, const NormArgs &norm);
