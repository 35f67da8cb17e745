// Chooses the Hopper kernel's tiles and items, from shapes alone.
#include "kernels/cuda/products/hopper/costs.cuh"
#include "kernels/cuda/rendezvous.cuh"
#include "kernels/cuda/tensor_map.cuh"

#include <algorithm>
#include <climits>
#include <cmath>

namespace {

constexpr int ITEMS_PER_BLOCK = 4, FEWEST_ITEM_STEPS = 4, PAYING_SPLIT_STEPS = 17,
              MOST_RUN_STEPS = 8;
constexpr int SHARED_GROUP_ROWS = 32;
// A deep ring takes items long before it needs them, which leaves short work badly shared.
constexpr int LONG_QUEUE_STEPS = 200, SHORT_QUEUE_STAGES = 8;

using Part = ProductPlan::Part;

const HopperVariant &variant_for(const Product &product, int rows) {
    return hopper_variant(product.weight.type, product.weight.fp8_inputs, rows);
}

bool describe_weights(CudaDevice *device, Part &part) {
    const Weight &weight = part.product.weight;
    cuuint64_t row_bytes = weight_row_bytes(&weight), rows = weight.rows,
               width = part.product.outputs;
    cuuint32_t tile_rows = part.tile_rows;
    auto fetched = CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
    TensorShape plain = {CU_TENSOR_MAP_DATA_TYPE_UINT8,
                         {row_bytes, rows, 1, 1},
                         {row_bytes, row_bytes, row_bytes},
                         {STEP_BYTES, tile_rows, 1, 1},
                         fetched};
    TensorShape gated = {CU_TENSOR_MAP_DATA_TYPE_UINT8,
                         {row_bytes, 8, 2, (rows - width) / 8},
                         {row_bytes, width * row_bytes, 8 * row_bytes},
                         {STEP_BYTES, 8, 2, tile_rows / 16},
                         fetched};
    return encode_tensor_map(device, &part.weights, weight.data,
                             part.product.gated ? gated : plain);
}

int weight_rows_per_output(const Product &product) {
    return product.gated ? 2 : 1;
}

void set_tile_rows(Part &part, int rows) {
    part.tile_rows = rows;
    part.tile_outputs = rows / weight_rows_per_output(part.product);
    part.tiles = part.runs = divide_up(part.product.outputs, part.tile_outputs);
}

Part cut_into_tiles(const Product &product, const HopperVariant &variant, int group_rows) {
    Part part = {};
    part.product = product;
    part.group_rows = group_rows;
    part.groups = product.groups ? product.group_count : divide_up(product.rows, group_rows);
    set_tile_rows(part, variant.weight_rows);
    part.steps = divide_up(product.weight.columns, variant.step_columns);
    part.splits = part.run = 1;
    int64_t counts = product.outputs | product.output.stride | product.output_head_stride;
    part.in_runs = !product.gated && !product.fp32_output && !product.accumulate &&
                   vector_aligned(product.output.data, counts * sizeof(bf16));
    part.tiles_first = product.groups || product.rows > product.outputs;
    return part;
}

void split_for_speed(const CudaDevice *device, Part &part, const HopperVariant &variant) {
    part.splits = 1;
    if (!variant.splits()) return;
    int most = std::min({MOST_SPLITS, part.steps, device->info.processors / part.items()});
    for (Part other = part; other.splits <= most; other.splits++) {
        if (part_cycles(device, other, variant) < part_cycles(device, part, variant)) part = other;
    }
}

// A long stream of weights comes at full speed only if most multiprocessors read it.
void narrow_few_tiles(const CudaDevice *device, Part &part, const HopperVariant &variant) {
    constexpr int warp_rows = 16;
    int processors = device->info.processors;
    if (!variant.splits() || part.items() != part.tiles || 4 * part.tiles > 3 * processors ||
        part.steps <= 2 * MOST_STAGES)
        return;
    int rows = part.product.outputs * weight_rows_per_output(part.product);
    set_tile_rows(part, round_up(divide_up(rows, processors), warp_rows));
}

int steps_per_processor(const CudaDevice *device, const ProductPlan &plan) {
    int64_t steps = 0;
    for (const Part *part = plan.parts; part < plan.parts + plan.count; part++) {
        steps += (int64_t)part->groups * part->product.heads * part->tiles * part->steps;
    }
    return steps / device->info.processors;
}

// One block cannot expand or scale weights as fast as they arrive. A second is slow to start,
// though.
int blocks_per_processor(const CudaDevice *device, const ProductPlan &plan,
                         const HopperVariant &variant) {
    constexpr int fewest_columns = 20000;
    bool long_enough = steps_per_processor(device, plan) >= fewest_columns / variant.step_columns;
    return plan.queue && variant.type != DTYPE_BF16 && variant.splits() && long_enough ? 2 : 1;
}

// Blocks that share a queue finish together only if the items are small, but each costs a wait.
void size_queued_items(const CudaDevice *device, ProductPlan &plan, const HopperVariant &variant,
                       int resident) {
    int item_steps =
        max_int(steps_per_processor(device, plan) / ITEMS_PER_BLOCK, FEWEST_ITEM_STEPS);
    for (Part *part = plan.parts; part < plan.parts + plan.count; part++) {
        // Short splits pay only where later items would wait for too few blocks.
        bool starves = part->product.gated && 2 * part->items() <= device->info.processors;
        int filling_steps = part->steps * part->items() / device->info.processors;
        int split_steps = max_int(item_steps, starves ? filling_steps : PAYING_SPLIT_STEPS);
        if (variant.splits()) part->splits = std::clamp(part->steps / split_steps, 1, MOST_SPLITS);
        part->run = max_int(min_int(item_steps, MOST_RUN_STEPS / resident) / part->steps, 1);
        part->runs = divide_up(part->tiles, part->run);
    }
    // The shared expert's weights arrive during the routing, as far as its items reach.
    Part &first = plan.parts[0];
    if (!first.product.groups && first.run == 1) split_for_speed(device, first, variant);
}

void assign_slots(ProductPlan &plan, const HopperVariant &variant) {
    int slots =
        sizeof(Rendezvous::partial_sums) / (variant.weight_rows * variant.rows * sizeof(float));
    int used = 0;
    for (Part *part = plan.parts; part < plan.parts + plan.count; part++) {
        while (part->splits > 1 && used + part->items() > slots) part->splits--;
        part->first_slot = used;
        if (part->splits > 1) used += part->items();
    }
}

void link_progress(ProductPlan &plan) {
    for (Part *part = plan.parts; part < plan.parts + plan.count; part++) {
        for (const Part *earlier = plan.parts; earlier < part; earlier++) {
            if (!part->product.progress || earlier->product.progress != part->product.progress)
                continue;
            bool rounds = earlier->product.weight.fp8_inputs; // see progress.cuh
            part->awaited =
                rounds ? earlier->tiles + MULTIPLYING_WARPS : earlier->tiles * MULTIPLYING_WARPS;
        }
    }
}

// With a row for each expert on average, most are chosen. L2 is hardly faster than memory, so it
// takes a little of every expert, and the two then serve side by side.
Prefetch likely_experts(const ProductList &products) {
    for (const Product *product = products.at; product < products.at + products.count; product++) {
        int experts = product->weight.rows / (2 * product->outputs);
        if (product->groups && product->gated && product->rows >= experts)
            return Prefetch(product->weight, experts);
    }
    return {};
}

void run(CudaDevice *device, const ProductList &products, int group_rows) {
    const HopperVariant &variant = variant_for(products.at[0], group_rows);
    ProductPlan plan = {};
    plan.count = products.count;
    plan.queue = products.queue;
    plan.partial_sums = device->rendezvous->partial_sums;
    plan.experts = likely_experts(products);
    for (int i = 0; i < plan.count; i++)
        plan.parts[i] = cut_into_tiles(products.at[i], variant, group_rows);
    Part &first = plan.parts[0];
    int resident = blocks_per_processor(device, plan, variant);
    if (plan.queue) {
        size_queued_items(device, plan, variant, resident);
    } else {
        split_for_speed(device, first, variant);
        narrow_few_tiles(device, first, variant);
    }
    for (int i = 0; i < plan.count; i++) {
        if (!describe_weights(device, plan.parts[i])) return;
    }
    assign_slots(plan, variant);
    link_progress(plan);

    plan.stages = most_stages(device, variant, resident);
    plan.first_queued = device->info.processors;
    int blocks = resident * device->info.processors;
    if (!plan.queue) { // no more shared memory than it can use
        blocks = blocks_for_equal_shares(device, first);
        int share = divide_up(first.items(), blocks);
        plan.stages = min_int(plan.stages, share * divide_up(first.steps, first.splits));
    } else if (steps_per_processor(device, plan) < LONG_QUEUE_STEPS) {
        plan.stages = min_int(plan.stages, SHORT_QUEUE_STAGES);
    }
    launch(device, "hopper_product", variant.kernel,
           {blocks, PRODUCT_THREADS, variant.shared_bytes(plan.stages)}, plan);
}

struct Grouping {
    int rows;
    double cycles;
};

Grouping best_grouping(const CudaDevice *device, const Product &product) {
    Grouping best = {0, INFINITY};
    int widest = variant_for(product, INT_MAX).rows;
    for (int rows = variant_for(product, 1).rows; rows <= widest; rows += min_int(rows, ROW_STEP)) {
        const HopperVariant &variant = variant_for(product, rows);
        Part part = cut_into_tiles(product, variant, rows);
        split_for_speed(device, part, variant);
        double cycles = part_cycles(device, part, variant);
        if (cycles < best.cycles) best = {rows, cycles};
        if (rows >= product.rows) break;
    }
    return best;
}

bool serves(const CudaDevice *device, const Product &product) {
    const HopperVariant &variant = variant_for(product, 1);
    const Weight &weight = product.weight;
    // A step's INT4 scales are copied as one vector.
    bool whole_steps = weight.type != DTYPE_INT4 || weight.columns % variant.step_columns == 0;
    if (weight.type == DTYPE_FP8 && (1 << weight.scale_shift | product.outputs) % 8 != 0)
        return false; // see SCALE_ROWS
    return suits_tensor_cores(device, product) && whole_steps &&
           variant.fp8_inputs == weight.fp8_inputs &&
           (!product.gated || product.outputs % 8 == 0) && device->runs_sm_90a;
}

} // namespace

// Experts' shares vary, so a group has room for three deviations above the mean. Each group of a
// shared expert reads all its weights again, so groups are wider where that costs least.
ProductKernel hopper_kernel_for_groups(const CudaDevice *device, const Product &product,
                                       double mean_rows, int most_rows) {
    if (!serves(device, product)) return {};
    int rows = min_int(mean_rows + 3 * std::sqrt(mean_rows), most_rows);
    if (product.weight.type == DTYPE_BF16)
        rows = max_int(rows, min_int(most_rows, SHARED_GROUP_ROWS));
    return {variant_for(product, rows).rows, run, true};
}

ProductKernel hopper_kernel_for_dense(const CudaDevice *device, const Product &product) {
    if (!serves(device, product)) return {};
    return {best_grouping(device, product).rows, run, true};
}
