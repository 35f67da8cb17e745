// Dense and mixture-of-experts layers. The latter take five launches: router, routing, gate and up,
// down, and the weighted sum. The host never learns the routing.
#include "kernels/cuda/experts/combine.cuh"
#include "kernels/cuda/ops.cuh"
#include "kernels/cuda/products/grid.cuh"
#include "kernels/cuda/rendezvous.cuh"
#include "kernels/cuda/rowwise.cuh"

namespace {

// For each expert. The tiled kernel expands FP8 through shared memory, so it wins later there.
constexpr int MOST_ROWS_FOR_SKINNY = 1, MOST_FP8_ROWS_FOR_SKINNY = 16;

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
void gate_with_blas(CudaDevice *device, const Product &gated, void *factors) {
    int width = gated.outputs;
    Product plain = {gated.input, {factors, 2 * width}, gated.weight, gated.rows, 2 * width};
    multiply(device, plain);
    with_row_vectors(device, width, {}, [&](auto zero, auto lanes) {
        launch(device, "activate", activate_kernel<decltype(zero), lanes()>,
               block_per_row(gated.rows, width, lanes), plain.output, gated.output, width);
    });
}

void run_dense(CudaDevice *device, const MlpProducts &mlp, const Buffers &buffers) {
    if (prefers_blas(device, mlp.gate_up)) {
        gate_with_blas(device, mlp.gate_up, buffers.gate_up);
    } else {
        multiply(device, mlp.gate_up);
    }
    multiply(device, mlp.down);
}

void combine(CudaDevice *device, const FeedForwardArgs &args, const Buffers &buffers,
             int tracked_groups) {
    int hidden = args.experts.gate_up.columns;
    CombineArgs combine = {};
    combine.output = args.output;
    combine.expert_output = {buffers.expert_output, hidden};
    combine.choices = buffers.choices;
    combine.live_rows = args.live_rows;
    combine.top_k = args.routing.top_k;
    combine.width = hidden;
    combine.group_progress = device->rendezvous->group_progress;
    combine.tracked_groups = tracked_groups;
    combine.has_shared = args.shared.down.data != nullptr;
    combine.rows = args.rows;
    combine_experts(device, combine);
}

bool suits_tensor_cores(const CudaDevice *device, const MlpProducts &mlp) {
    return suits_tensor_cores(device, mlp.gate_up) && suits_tensor_cores(device, mlp.down);
}

ProductKernel kernel_for_experts(const CudaDevice *device, const FeedForwardArgs &args,
                                 const MlpProducts &experts) {
    if (!suits_tensor_cores(device, experts)) return general_kernel();
    int expected_rows = divide_up(experts.down.rows, args.routing.experts);
    int most =
        args.experts.down.type == DTYPE_FP8 ? MOST_FP8_ROWS_FOR_SKINNY : MOST_ROWS_FOR_SKINNY;
    if (experts.down.rows / args.routing.experts <= most) {
        return skinny_kernel(min_int(args.rows, 2 * expected_rows));
    }
    return tiled_kernel(device, expected_rows);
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
    route(device, routes);
}

bool can_share_launches(const CudaDevice *device, const MlpProducts &a, const MlpProducts &b) {
    return a.gate_up.weight.type == b.gate_up.weight.type &&
           a.down.weight.type == b.down.weight.type &&
           suits_tensor_cores(device, a) == suits_tensor_cores(device, b);
}

void track_groups(MlpProducts &mlp, unsigned *counters) {
    mlp.down.progress.awaited = mlp.gate_up.progress.signalled = counters;
    mlp.down.start = Start::AFTER_GROUP;
}

// Lets the down products fill the card while the last gate and up blocks finish. Returns the number
// of counters used.
int overlap_down_products(CudaDevice *device, ProductKernel kernel, MlpProducts &shared,
                          MlpProducts &experts) {
    experts.down.start = Start::ROUTING_KNOWN;
    int routed = experts.down.group_count;
    int all = routed + divide_up(shared.down.rows, kernel.group_rows);
    bool in_place = shared.down.output.data == shared.gate_up.input.data;
    if (!kernel.tracks_groups || all > RENDEZVOUS_GROUPS || in_place) return 0;
    track_groups(experts, device->rendezvous->group_progress);
    track_groups(shared, device->rendezvous->group_progress + routed);
    return all;
}

void run_mixture(CudaDevice *device, const FeedForwardArgs &args, MlpProducts shared,
                 const Buffers &buffers) {
    if (!check_weight_type(device, args.experts.gate_up)) return;
    if (!check_weight_type(device, args.experts.down)) return;
    View expert_output = {buffers.expert_output, args.experts.gate_up.columns};
    MlpProducts experts = products_of(args.experts, args.input, buffers.expert_hidden,
                                      expert_output, args.rows * args.routing.top_k);
    ProductKernel kernel = kernel_for_experts(device, args, experts);
    Product router = router_product(args, buffers);
    multiply(device, router);
    route_rows(device, args, buffers, kernel.group_rows, experts);
    if (device->failure.kind != ERROR_NONE) return; // the groups were never written

    bool has_shared = args.shared.down.data != nullptr;
    int tracked_groups = 0;
    if (has_shared && can_share_launches(device, shared, experts)) {
        // Our router starts the next kernels only when its input, which is theirs, is complete.
        if (!prefers_blas(device, router)) shared.gate_up.start = Start::AT_ONCE;
        tracked_groups = overlap_down_products(device, kernel, shared, experts);
        kernel.run(device, {{shared.gate_up, experts.gate_up}, 2});
        if (device->failure.kind != ERROR_NONE) return; // `down` would wait for ever
        kernel.run(device, {{shared.down, experts.down}, 2});
    } else {
        kernel.run(device, {{experts.gate_up}, 1});
        kernel.run(device, {{experts.down}, 1});
        if (has_shared) run_dense(device, shared, buffers);
    }
    combine(device, args, buffers, tracked_groups);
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
    }
}
