// Chooses the Hopper kernel's tiles and items, from shapes alone.
#include "kernels/cuda/products/hopper/plan.cuh"
#include "kernels/cuda/rendezvous.cuh"
#include "kernels/cuda/tensor_map.cuh"

#include <algorithm>
#include <cmath>

namespace {

constexpr int USE_HOPPER = 1;
constexpr int DENSE_ROWS = 0;
constexpr int GROUP_ROWS = 0;
constexpr int PROMOTION = 2;
constexpr int DENSE_KB = 227;
constexpr int QUEUE_KB = 227;
constexpr int MOST_SPLITS = 16;
constexpr int FEWEST_SPLIT_STEPS = 2;
constexpr int UNSPLIT_STEPS = 4;
constexpr int ITEMS_PER_BLOCK = 4;
constexpr int FEWEST_QUEUED_STEPS = 4;
constexpr int MOST_RUN_STEPS = 8;
constexpr int SPLIT_SHARED = 1;

using Part = ProductPlan::Part;

const HopperVariant &variant_for(const Product &product, int rows) {
    return hopper_variant(product.weight.type, product.weight.fp8_inputs, rows);
}

bool describe_weights(CudaDevice *device, Part &part, const HopperVariant &variant) {
    const Weight &weight = part.product.weight;
    cuuint64_t row_bytes = weight_row_bytes(&weight), rows = weight.rows,
               width = part.product.outputs;
    cuuint32_t tile_rows = variant.weight_rows;
    auto fetched = (CUtensorMapL2promotion)PROMOTION;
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

Part cut_into_tiles(const Product &product, const HopperVariant &variant) {
    Part part = {};
    part.product = product;
    part.group_rows = variant.rows;
    part.groups = product.groups ? product.group_count : divide_up(product.rows, variant.rows);
    part.tile_outputs = variant.weight_rows / (product.gated ? 2 : 1);
    part.tiles = part.runs = divide_up(product.outputs, part.tile_outputs);
    part.steps = divide_up(product.weight.columns, variant.step_columns);
    part.splits = part.run = 1;
    part.tiles_first = product.groups || product.rows > product.outputs;
    return part;
}

// At most, if it is routed.
int item_count(const Part &part) {
    return part.groups * part.product.heads * part.runs * part.splits;
}

// Splits the tiles until every multiprocessor has an item.
int splits_to_fill(const CudaDevice *device, const Part &part) {
    if (part.steps <= UNSPLIT_STEPS) return 1;
    int most = std::clamp(part.steps / FEWEST_SPLIT_STEPS, 1, MOST_SPLITS);
    return std::clamp(device->info.processors / item_count(part), 1, most);
}

// Blocks that share a queue finish together only if the items are small, but each costs a wait.
void size_queued_items(const CudaDevice *device, ProductPlan &plan, bool may_split) {
    int64_t steps = 0;
    for (const Part *part = plan.parts; part < plan.parts + plan.count; part++) {
        steps += (int64_t)item_count(*part) * part->steps;
    }
    int wanted = max_int(steps / device->info.processors / ITEMS_PER_BLOCK, FEWEST_QUEUED_STEPS);
    for (Part *part = plan.parts; part < plan.parts + plan.count; part++) {
        if (may_split) part->splits = std::clamp(part->steps / wanted, 1, MOST_SPLITS);
        part->run = max_int(min_int(wanted, MOST_RUN_STEPS) / part->steps, 1);
        part->runs = divide_up(part->tiles, part->run);
    }
    // The shared expert's weights arrive during the routing, as far as its items reach.
    Part &first = plan.parts[0];
    if (may_split && !first.product.groups && SPLIT_SHARED && first.run == 1) {
        first.splits = 1;
        first.splits = splits_to_fill(device, first);
    }
}

void assign_slots(ProductPlan &plan, const HopperVariant &variant) {
    int slots =
        sizeof(Rendezvous::partial_sums) / (variant.weight_rows * variant.rows * sizeof(float));
    int used = 0;
    for (Part *part = plan.parts; part < plan.parts + plan.count; part++) {
        while (part->splits > 1 && used + item_count(*part) > slots) part->splits--;
        part->first_slot = used;
        if (part->splits > 1) used += item_count(*part);
    }
}

void link_progress(ProductPlan &plan) {
    for (Part *part = plan.parts; part < plan.parts + plan.count; part++) {
        for (const Part *earlier = plan.parts; earlier < part; earlier++) {
            if (!part->product.progress || earlier->product.progress != part->product.progress)
                continue;
            part->awaited = earlier->tiles * MULTIPLYING_WARPS;
        }
    }
}

void run_variant(CudaDevice *device, const ProductList &products, const HopperVariant &variant) {
    ProductPlan plan = {};
    plan.count = products.count;
    plan.queue = products.queue;
    plan.partial_sums = device->rendezvous->partial_sums;
    for (int i = 0; i < plan.count; i++) {
        plan.parts[i] = cut_into_tiles(products.at[i], variant);
        if (!describe_weights(device, plan.parts[i], variant)) return;
    }
    Part &first = plan.parts[0];
    if (plan.queue) {
        size_queued_items(device, plan, variant.splits());
    } else if (variant.splits()) {
        first.splits = splits_to_fill(device, first);
    }
    assign_slots(plan, variant);
    link_progress(plan);

    constexpr int fixed_bytes = sizeof(ProductShared) + STAGE_ALIGNMENT;
    int limit = min_int(device->shared_memory_limit, (plan.queue ? QUEUE_KB : DENSE_KB) * 1024);
    plan.stages = std::clamp((limit - fixed_bytes) / variant.stage_bytes, 1, MOST_STAGES);
    int blocks = device->info.processors;
    if (!plan.queue) { // equal shares, and no more shared memory than one can use
        int share = divide_up(item_count(first), blocks);
        blocks = divide_up(item_count(first), share);
        plan.stages = min_int(plan.stages, share * divide_up(first.steps, first.splits));
    }
    launch(device, "hopper_product", variant.kernel,
           {blocks, PRODUCT_THREADS, (size_t)fixed_bytes + plan.stages * variant.stage_bytes},
           plan);
}

void run(CudaDevice *device, const ProductList &products, int group_rows) {
    run_variant(device, products, variant_for(products.at[0], group_rows));
}

bool serves(const CudaDevice *device, const Product &product) {
    const HopperVariant &variant = variant_for(product, 1);
    const Weight &weight = product.weight;
    // A step's INT4 scales are copied as one vector.
    bool whole_steps = weight.type != DTYPE_INT4 || weight.columns % variant.step_columns == 0;
    return USE_HOPPER && suits_tensor_cores(device, product) && whole_steps &&
           variant.fp8_inputs == weight.fp8_inputs &&
           (!product.gated || product.outputs % 8 == 0) && device->runs_sm_90a;
}

// Of one block, in cycles: it reads its stages from L2, and the last split reads the others' sums.
double dense_cost(const CudaDevice *device, const Product &product, const HopperVariant &variant) {
    constexpr double bytes_per_cycle = 32, cycles_to_meet = 1500;
    Part part = cut_into_tiles(product, variant);
    if (variant.splits()) part.splits = splits_to_fill(device, part);
    double steps =
        divide_up(item_count(part), device->info.processors) * divide_up(part.steps, part.splits);
    double partial_bytes = (part.splits - 1.0) * variant.weight_rows * variant.rows * sizeof(float);
    return (steps * variant.stage_bytes + partial_bytes) / bytes_per_cycle +
           (part.splits > 1) * cycles_to_meet;
}

} // namespace

// Experts' shares vary, so a group has room for three deviations above the mean.
ProductKernel hopper_kernel_for_groups(const CudaDevice *device, const Product &product,
                                       double mean_rows, int most_rows) {
    if (!serves(device, product)) return {};
    int rows = min_int(mean_rows + 3 * std::sqrt(mean_rows), most_rows);
    return {variant_for(product, GROUP_ROWS ? GROUP_ROWS : rows).rows, run, true};
}

ProductKernel hopper_kernel_for_dense(const CudaDevice *device, const Product &product) {
    if (!serves(device, product)) return {};
    const HopperVariant *best = &variant_for(product, 1);
    for (int rows = best->rows;
         rows < product.rows && variant_for(product, rows + 1).rows > rows;) {
        const HopperVariant &wider = variant_for(product, rows + 1);
        if (dense_cost(device, product, wider) <= dense_cost(device, product, *best)) best = &wider;
        rows = wider.rows;
    }
    if (DENSE_ROWS) best = &variant_for(product, DENSE_ROWS);
    return {best->rows, run, true};
}
