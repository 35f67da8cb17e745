// Estimates the cycles of a product that has the card to itself, by rates measured on an H200.
#pragma once

#include "kernels/cuda/products/hopper/plan.cuh"

#include <algorithm>

// With `resident` blocks on a multiprocessor.
inline int most_stages(const CudaDevice *device, const HopperVariant &variant, int resident) {
    constexpr int reserved_bytes = 1024; // for each block, by the system
    int limit = (device->shared_memory_limit + reserved_bytes) / resident - reserved_bytes;
    return std::clamp((limit - (int)variant.shared_bytes(0)) / variant.stage_bytes, 1, MOST_STAGES);
}

// The fewest blocks that take as long as the whole card would.
inline int blocks_for_equal_shares(const CudaDevice *device, const ProductPlan::Part &part) {
    return divide_up(part.items(), divide_up(part.items(), device->info.processors));
}

inline double arithmetic_cycles_of_step(const HopperVariant &variant, int rows) {
    constexpr double bf16_products = 1700, fp8_products = 2000, panel_expansions = 45; // a cycle
    double products = (double)variant.weight_rows * variant.step_columns * rows;
    double expanded = variant.expands() ? MULTIPLIERS * PANEL * variant.step_columns : 0;
    return products / (variant.fp8_inputs ? fp8_products : bf16_products) +
           expanded / panel_expansions;
}

// To add up a tile's splits, and to store it.
inline double finishing_cycles(const ProductPlan::Part &part, const HopperVariant &variant,
                               int rows) {
    constexpr double meeting = 2000, per_slice_gathered = 700, per_row_sent = 12,
                     per_row_turned = 16;
    if (!variant.splits()) return per_row_turned * rows;
    if (part.splits == 1) return 0;
    return meeting + per_slice_gathered * divide_up(rows, SLICE_ROWS * part.splits) +
           per_row_sent * rows;
}

// A block's arithmetic, its own reading, or all blocks' reading of L2 sets the pace. The first
// weights arrive during the kernel before; about half as many, where several groups ask for them.
inline double part_cycles(const CudaDevice *device, const ProductPlan::Part &part,
                          const HopperVariant &variant) {
    constexpr double block_bytes = 45, card_bytes = 2900; // a cycle
    int blocks = blocks_for_equal_shares(device, part), share = divide_up(part.items(), blocks);
    int rows = min_int(part.group_rows, part.product.rows);
    double steps = (double)share * divide_up(part.steps, part.splits),
           weight_bytes = variant.weight_rows * STEP_BYTES;
    double bytes =
        steps * (weight_bytes + rows * variant.step_columns * (variant.fp8_inputs ? 1 : 2));
    double early_steps =
        std::min<double>(steps, most_stages(device, variant, 1)) / min_int(part.groups, 2);
    return std::max({steps * arithmetic_cycles_of_step(variant, rows), bytes / block_bytes,
                     blocks * (bytes - early_steps * weight_bytes) / card_bytes}) +
           share * finishing_cycles(part, variant, rows);
}
