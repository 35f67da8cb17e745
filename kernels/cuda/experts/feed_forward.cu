// Dense and mixture-of-experts layers. The latter take four or five launches: router, routing, gate
// and up, down (on Hopper in the same launch), and the weighted sum. The host never learns the
// routing.
#include "kernels/cuda/experts/combine.cuh"
#include "kernels/cuda/ops.cuh"
#include "kernels/cuda/products/grid.cuh"
#include "kernels/cuda/rowwise.cuh"

namespace {

// For each expert. The tiled kernel expands weights through shared memory, so it wins later there.
constexpr int MOST_ROWS_FOR_SKINNY = 1, MOST_SCALED_ROWS_FOR_SKINNY = 16;

struct Sizes {
    int rows, hidden, mlp_width, experts, top_k, expert_width;
};

struct Buffers {
    char *gate_up, *shared_hidden;       // [rows, 2 * mlp_width], [rows, mlp_width]
    char *expert_hidden, *expert_output; // [pairs, expert_width], [pairs, hidden]
    float *logits;
    Choice *choices;
    int32_t *source;
    RowGroup *groups;
    int32_t *groups_used;
    unsigned *counters; // the queue, then each group's progress
    char *rounded_input, *rounded_shared_hidden, *rounded_expert_hidden; // for FP8 inputs
    size_t bytes;
};

Buffers carve(const CudaDevice *device, const Sizes &sizes, char *memory) {
    size_t element = dtype_size(device->info.dtype), rows = sizes.rows, pairs = rows * sizes.top_k;
    Carver carver = {memory};
    Buffers buffers;
    buffers.gate_up = carver.take<char>(element * rows * 2 * sizes.mlp_width);
    buffers.shared_hidden = carver.take<char>(element * rows * sizes.mlp_width);
    buffers.expert_hidden = carver.take<char>(element * pairs * sizes.expert_width);
    buffers.expert_output = carver.take<char>(element * pairs * sizes.hidden);
    buffers.logits = carver.take<float>(rows * sizes.experts);
    buffers.choices = carver.take<Choice>(pairs);
    buffers.source = carver.take<int32_t>(pairs);
    buffers.groups = carver.take<RowGroup>(pairs); // a group has at least one
    buffers.groups_used = carver.take<int32_t>(1);
    buffers.counters = carver.take<unsigned>(1 + pairs + rows);
    buffers.rounded_input = carver.take<char>(rounded_input_bytes(device, rows, sizes.hidden));
    buffers.rounded_shared_hidden =
        carver.take<char>(rounded_input_bytes(device, rows, sizes.mlp_width));
    buffers.rounded_expert_hidden =
        carver.take<char>(rounded_input_bytes(device, pairs, sizes.expert_width));
    buffers.bytes = carver.used;
    return buffers;
}

Sizes sizes_of(const FeedForwardArgs &args) {
    bool routed = args.routing.experts > 0;
    Sizes sizes = {};
    sizes.rows = args.rows;
    sizes.hidden = (routed ? args.experts : args.shared).gate_up.columns;
    sizes.mlp_width = args.shared.down.data ? args.shared.down.columns : 0;
    sizes.experts = args.routing.experts;
    sizes.top_k = routed ? args.routing.top_k : 0;
    sizes.expert_width = routed ? args.experts.down.columns : 0;
    return sizes;
}

struct MlpProducts {
    Product gate_up, down;
};

MlpProducts products_of(const Mlp &mlp, View input, void *between, View output, int rows) {
    int width = mlp.down.columns, hidden = mlp.gate_up.columns;
    MlpProducts products = {{input, {between, width}, mlp.gate_up, rows, width},
                            {{between, width}, output, mlp.down, rows, hidden}};
    products.gate_up.gated = true;
    return products;
}

template <typename T, int N> __global__ void activate_kernel(View gate_up, View output, int width) {
    take_turn();
    T *gate = row_of<T>(gate_up, blockIdx.x);
    for (int i = threadIdx.x * N; i < width; i += blockDim.x * N) {
        Packed<T, N> values = packed_at<N>(gate + i), ups = packed_at<N>(gate + width + i);
        for (int j = 0; j < N; j++) {
            values.at[j] = from_float<T>(gated_value(to_float(values.at[j]), to_float(ups.at[j])));
        }
        packed_at<N>(row_of<T>(output, blockIdx.x) + i) = values;
    }
}

// cuBLAS cannot gate, so with it the two factors pass through memory.
void gate_with_blas(CudaDevice *device, const Product &gated, const Buffers &buffers) {
    int width = gated.outputs;
    Product plain = {
        gated.input, {buffers.gate_up, 2 * width}, gated.weight, gated.rows, 2 * width};
    multiply(device, plain, buffers.rounded_input);
    with_row_vectors(device, width, {}, [&](auto zero, auto lanes) {
        launch(device, "activate", activate_kernel<decltype(zero), lanes()>,
               block_per_row(gated.rows, width, lanes), plain.output, gated.output, width);
    });
}

void run_dense(CudaDevice *device, const MlpProducts &mlp, const Buffers &buffers) {
    if (prefers_blas(device, mlp.gate_up)) {
        gate_with_blas(device, mlp.gate_up, buffers);
    } else {
        multiply(device, mlp.gate_up, buffers.rounded_input);
    }
    multiply(device, mlp.down, buffers.rounded_shared_hidden);
}

void combine(CudaDevice *device, const FeedForwardArgs &args, const Buffers &buffers) {
    int hidden = args.experts.gate_up.columns;
    CombineArgs combine = {};
    combine.output = args.output;
    combine.expert_output = {buffers.expert_output, hidden};
    combine.choices = buffers.choices;
    combine.live_rows = args.live_rows;
    combine.top_k = args.routing.top_k;
    combine.width = hidden;
    combine.has_shared = args.shared.down.data != nullptr;
    combine.rows = args.rows;
    combine_experts(device, combine, args.next_norm);
}

bool same_format(const Product &a, const Product &b) {
    return a.weight.type == b.weight.type && a.weight.fp8_inputs == b.weight.fp8_inputs;
}

// The kernel for both products of an MLP, were it the routed experts'.
ProductKernel kernel_for_experts(const CudaDevice *device, const FeedForwardArgs &args,
                                 const MlpProducts &mlp) {
    if (!suits_tensor_cores(device, mlp.gate_up) || !suits_tensor_cores(device, mlp.down))
        return general_kernel();
    double mean = (double)args.rows * args.routing.top_k / args.routing.experts;
    ProductKernel hopper = hopper_kernel_for_groups(device, mlp.gate_up, mean, args.rows);
    if (hopper.run && same_format(mlp.gate_up, mlp.down) &&
        hopper_kernel_for_groups(device, mlp.down, mean, args.rows).run) {
        return hopper;
    }
    int most = mlp.down.weight.scales ? MOST_SCALED_ROWS_FOR_SKINNY : MOST_ROWS_FOR_SKINNY;
    if ((int)mean <= most) return skinny_kernel(min_int(args.rows, 2 * (int)ceil(mean)));
    return tiled_kernel((int)ceil(mean));
}

Product router_product(const FeedForwardArgs &args, const Buffers &buffers) {
    int experts = args.routing.experts;
    Product router = {args.input, {buffers.logits, experts}, args.router, args.rows, experts};
    router.fp32_output = true;
    return router;
}

// Fills in the groups of `experts`.
void route_rows(CudaDevice *device, const FeedForwardArgs &args, const Buffers &buffers,
                int group_rows, MlpProducts &experts) {
    RouteArgs routes = {};
    routes.logits = buffers.logits;
    routes.bias = args.router_bias;
    routes.routing = args.routing;
    routes.live_rows = args.live_rows;
    routes.experts_touched = args.experts_touched;
    routes.rows = args.rows;
    routes.group_rows = group_rows;
    routes.choices = buffers.choices;
    experts.gate_up.source = routes.source = buffers.source;
    experts.gate_up.groups = experts.down.groups = routes.groups = buffers.groups;
    experts.gate_up.group_count = experts.down.group_count = routes.group_count =
        most_groups(experts.down.rows, args.routing.experts, group_rows);
    experts.gate_up.groups_used = experts.down.groups_used = routes.groups_used =
        buffers.groups_used;
    routes.counters = buffers.counters;
    routes.counter_count = 1 + routes.group_count + divide_up(args.rows, group_rows);
    route(device, routes);
}

// Lets a group's down product start once its gate and up are done, in the same launch.
void chain(MlpProducts &mlp, unsigned *progress, void *room) {
    mlp.gate_up.progress = mlp.down.progress = progress;
    if (mlp.down.weight.fp8_inputs)
        mlp.gate_up.rounded_output = read_codes(mlp.down, room, mlp.down.rows);
}

// `shared` is optional. Its products come first, as they can start before the routing is known.
void run_experts(CudaDevice *device, ProductKernel kernel, MlpProducts *shared, MlpProducts experts,
                 int rows, const Buffers &buffers) {
    round_input(device, experts.gate_up, rows, kernel.pipelined, buffers.rounded_input);
    if (shared) {
        shared->gate_up.input = experts.gate_up.input;
        shared->gate_up.input_scales = experts.gate_up.input_scales;
    }
    ProductList list = {};
    auto add = [&](Product MlpProducts::*which) {
        if (shared) list.at[list.count++] = shared->*which;
        list.at[list.count++] = experts.*which;
    };
    if (kernel.pipelined) {
        list.queue = buffers.counters;
        unsigned *progress = buffers.counters + 1;
        chain(experts, progress, buffers.rounded_expert_hidden);
        if (shared)
            chain(*shared, progress + experts.down.group_count, buffers.rounded_shared_hidden);
        add(&MlpProducts::gate_up);
    } else {
        add(&MlpProducts::gate_up);
        kernel.run(device, list, kernel.group_rows);
        list.count = 0;
        if (shared) round_input(device, shared->down, rows, false, buffers.rounded_shared_hidden);
        round_input(device, experts.down, experts.down.rows, false, buffers.rounded_expert_hidden);
    }
    add(&MlpProducts::down);
    kernel.run(device, list, kernel.group_rows);
}

void run_mixture(CudaDevice *device, const FeedForwardArgs &args, MlpProducts shared,
                 const Buffers &buffers) {
    if (!check_weight_type(device, args.experts.gate_up)) return;
    if (!check_weight_type(device, args.experts.down)) return;
    View expert_output = {buffers.expert_output, args.experts.gate_up.columns};
    MlpProducts experts = products_of(args.experts, args.input, buffers.expert_hidden,
                                      expert_output, args.rows * args.routing.top_k);
    ProductKernel kernel = kernel_for_experts(device, args, experts);
    multiply(device, router_product(args, buffers), nullptr);
    route_rows(device, args, buffers, kernel.group_rows, experts);
    if (device->failure.kind != ERROR_NONE) return; // the groups were never written

    bool has_shared = args.shared.down.data != nullptr;
    bool in_place = args.output.data == args.input.data; // so the shared output must come last
    bool together = has_shared && !in_place && same_format(shared.gate_up, experts.gate_up) &&
                    same_format(shared.down, experts.down) &&
                    kernel_for_experts(device, args, shared).run == kernel.run;
    run_experts(device, kernel, together ? &shared : nullptr, experts, args.rows, buffers);
    if (has_shared && !together) run_dense(device, shared, buffers);
    combine(device, args, buffers);
}

} // namespace

size_t feed_forward_scratch_bytes(const CudaDevice *device, const DeviceLimits *limits) {
    Sizes sizes = {limits->rows,    limits->hidden, limits->mlp_width,
                   limits->experts, limits->top_k,  limits->expert_width};
    return carve(device, sizes, nullptr).bytes;
}

void cuda_feed_forward(CudaDevice *device, const FeedForwardArgs *args) {
    if (args->rows == 0) return;
    const Scratch &scratch = device->scratch[SCRATCH_LAYERS];
    Buffers buffers = carve(device, sizes_of(*args), scratch.data);
    if (buffers.bytes > scratch.bytes) {
        return device_fail(
            device, "feed_forward: %d rows need more scratch memory than is reserved", args->rows);
    }
    MlpProducts shared =
        products_of(args->shared, args->input, buffers.shared_hidden, args->output, args->rows);
    if (args->routing.experts > 0) {
        run_mixture(device, *args, shared, buffers);
    } else {
        run_dense(device, shared, buffers);
        if (args->next_norm.rows) cuda_norm(device, &args->next_norm);
    }
}
