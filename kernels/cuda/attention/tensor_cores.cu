// Flash attention in bf16, head by head. Wide pieces are bound by their products and take a large
// block. Narrow ones are bound by memory and take a single warp, so that many stream at once.
#include "kernels/cuda/attention/pieces.cuh"
#include "kernels/cuda/attention/softmax.cuh"

#include <type_traits>

namespace {

constexpr int WIDEST_KEY = 256, WIDEST_VALUE = 256, WIDEST_CODED = 128;
constexpr int HOPPER_WARPS = 8, PORTABLE_WARPS = 4, NARROW_BLOCKS_PER_PROCESSOR = 6;
// Blocks of this many heads are scheduled together, so that pieces meet the same keys in L2.
constexpr int HEADS_TOGETHER = 32;

// A warp's queries of a piece, from the state that it resumes to its results.
template <typename Shape> struct WarpQueries : WarpSoftmax<Shape> {
    using Base = WarpSoftmax<Shape>;
    using Base::column_of, Base::mass, Base::peak;

    static __device__ __forceinline__ int query_of(int half) {
        return threadIdx.x / WARP * WARP_QUERIES + Base::query_in_warp(half);
    }

    __device__ __forceinline__ void start(const Problem &problem, const Piece &piece, int head) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            int query = piece.first_query + min(query_of(half), piece.queries - 1);
            const bf16 *output = problem.at<bf16>(problem.output, query, head);
            this->seen[half] = keys_of(problem, piece, query_of(half));
            peak[half] = piece.resumes ? problem.lse_at(query, head) * LOG2_E : NO_PEAK;
            mass[half] = piece.resumes ? 0.25f : 0;
#pragma unroll
            for (int i = 0; i < Shape::VALUE_WIDTH / MMA_COLUMNS; i++) {
                bool loads = piece.resumes && column_of(i) < problem.value_width;
                float2 pair = unpack_bf16(loads ? *(const uint32_t *)(output + column_of(i)) : 0);
                this->sums[i][2 * half] = pair.x;
                this->sums[i][2 * half + 1] = pair.y;
            }
        }
    }

    __device__ __forceinline__ void finish(const Problem &problem, const PiecePlan &plan,
                                           const Piece &piece, int head) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            int query = query_of(half);
            bool live = query < piece.queries;
            float factor =
                finish_softmax(problem, plan, piece, head, query, peak[half],
                               group_reduce<4>(mass[half], Add{}), live && column_of(0) == 0);
            factor *= CachedVector<typename Shape::Cached>::scale_of(problem.value_format);
            bf16 *output = problem.at<bf16>(problem.output, piece.first_query + query, head);
            float *partial =
                plan.partial_outputs +
                plan.partial_index(problem, piece.partial, head, query) * problem.value_width;
#pragma unroll
            for (int i = 0; i < Shape::VALUE_WIDTH / MMA_COLUMNS; i++) {
                if (!live || column_of(i) >= problem.value_width) continue;
                float2 pair = {this->sums[i][2 * half] * factor,
                               this->sums[i][2 * half + 1] * factor};
                if (Shape::QUERIES == NARROW_QUERIES && piece.partial != NO_PARTIAL) {
                    *(float2 *)(partial + column_of(i)) = pair;
                } else {
                    *(uint32_t *)(output + column_of(i)) = pack_bf16(pair.x, pair.y);
                }
            }
        }
    }
};

// A step multiplies the queries by its keys and the step before's weights by their values, then
// computes its own weights. The warps meet once per step. On Hopper the second warpgroup meets the
// first half a step early, so that one computes weights while the other has the tensor cores.
template <typename Shape, typename Products> struct TilePipeline {
    StageCopier<Shape> loader;
    uint32_t queries; // in shared memory, before the stages
    float scale;
    bool meets_early;
    int first_key;
    int stage = Shape::STAGES - 1; // that the last meeting completed
    WarpQueries<Shape> own;

    __device__ __forceinline__ uint32_t stage_at(int index) const {
        return queries + Shape::QUERY_BYTES + index * Shape::STAGE_BYTES;
    }

    __device__ __forceinline__ void fill() {
        loader.copy_queries(queries);
#pragma unroll
        for (int index = 0; index < Shape::STAGES - 1; index++) loader.copy_stage(stage_at(index));
    }

    // Completes the next stage, and starts to refill the one that all have finished with.
    __device__ __forceinline__ void meet() {
        wait_for_copies<Shape::STAGES - 2>();
        int next = stage + 1 == Shape::STAGES ? 0 : stage + 1;
        loader.widen_stage(stage_at(next));
        Products::publish_copies();
        // The warpgroups arrive from different places, which __syncthreads does not allow.
        if (Shape::THREADS == HOPPER_WARPS * WARP) {
            asm volatile("barrier.sync 1, %0;" ::"n"(Shape::THREADS) : "memory");
        } else {
            __syncthreads();
        }
        loader.copy_stage(stage_at(stage));
        stage = next;
    }

    template <bool SCORES, bool VALUES, bool MASKS> __device__ __forceinline__ void step() {
        if (!meets_early || !VALUES) meet();
        uint32_t keys = stage_at(stage);
        if (SCORES) Products::score(own, queries, keys);
        if (VALUES) Products::add_values(own, keys + Shape::KEY_BYTES);
        Products::wait(own);
        if (!SCORES) return;
        if (meets_early) meet();
        own.template weigh<MASKS>(first_key, scale);
        own.adopt_weights();
        first_key += Shape::KEYS;
    }
};

template <typename Shape>
__global__ void __launch_bounds__(Shape::THREADS, 1)
    flash_kernel(const __grid_constant__ Problem problem, const __grid_constant__ PiecePlan plan,
                 BoundedList<Piece> list, int heads_together) {
    using Products = std::conditional_t<Shape::THREADS == HOPPER_WARPS * WARP,
                                        WarpgroupProducts<Shape>, WarpProducts<Shape>>;
    extern __shared__ __align__(8 * BAND_ROW_BYTES) char tiles[];
    take_turn();
    int index = blockIdx.x / heads_together;
    int head = blockIdx.y * heads_together + blockIdx.x % heads_together;
    const Piece piece = list.items[index];
    if (index >= *list.count || head >= problem.key_heads) return;

    int all_see = problem.sliding_window ? 0 : keys_of(problem, piece, 0).end;
    int end_key = end_key_of(problem, piece);
    float key_scale = CachedVector<typename Shape::Cached>::scale_of(problem.key_format);
    TilePipeline<Shape, Products> pipeline = {{problem, piece, head, end_key},
                                              shared_address(tiles),
                                              problem.scale * key_scale * LOG2_E,
                                              Products::in_second_group(),
                                              piece.first_key};
    pipeline.fill();
    pipeline.own.start(problem, piece, head);
    pipeline.template step<true, false, true>();
    while (pipeline.first_key + Shape::KEYS <= all_see) pipeline.template step<true, true, false>();
    while (pipeline.first_key < end_key) pipeline.template step<true, true, true>();
    pipeline.template step<false, true, false>();
    pipeline.own.finish(problem, plan, piece, head);
    wait_for_copies<0>();
}

template <typename Shape>
void run_list(CudaDevice *device, const char *name, const Problem &problem, const PiecePlan &plan,
              BoundedList<Piece> list) {
    int groups =
        Shape::QUERIES == NARROW_QUERIES ? 1 : divide_up(problem.key_heads, HEADS_TOGETHER);
    int together = divide_up(problem.key_heads, groups);
    launch(device, name, flash_kernel<Shape>,
           {dim3(list.bound * together, groups), Shape::THREADS, Shape::BYTES}, problem, plan, list,
           together);
}

template <int KEY_WIDTH, int VALUE_WIDTH, typename Cached = bf16>
bool run_if_it_fits(CudaDevice *device, const Problem &problem, const PiecePlan &plan,
                    bool portable) {
    if (problem.key_width > KEY_WIDTH || problem.value_width > VALUE_WIDTH) return false;
    constexpr int hopper_stages = VALUE_WIDTH == WIDEST_VALUE ? 2 : 3;
    using Hopper = Tiles<Cached, KEY_WIDTH, VALUE_WIDTH, HOPPER_WARPS, 64, hopper_stages>;
    using Portable =
        Tiles<Cached, KEY_WIDTH, VALUE_WIDTH, PORTABLE_WARPS, 32, 2>; // fits Ada's 99 KiB
    using Narrow = Tiles<Cached, KEY_WIDTH, VALUE_WIDTH, 1, 16, 3>;
    (portable ? run_list<Portable> : run_list<Hopper>)(device, "attend_wide", problem, plan,
                                                       plan.wide);
    run_list<Narrow>(device, "attend_narrow", problem, plan, plan.narrow);
    return true;
}

bool aligned(HeadView view) {
    return vector_aligned(view.data, (view.row_stride | view.head_stride) * sizeof(bf16));
}

} // namespace

bool tensor_cores_take(const CudaDevice *device, const Problem &problem) {
    CacheEncoding encoding = problem.key_format.encoding;
    bool reads =
        encoding == CACHE_PLAIN || (encoding == CACHE_FP8 && problem.key_width <= WIDEST_CODED);
    return device->info.dtype == DTYPE_BF16 && reads && problem.scale > 0 &&
           problem.key_width <= WIDEST_KEY && problem.value_width <= WIDEST_VALUE &&
           (problem.front_width | problem.key_width | problem.value_width) % VECTOR == 0 &&
           aligned(problem.query) && aligned(problem.output) && aligned(problem.front) &&
           aligned(problem.back) && aligned(problem.values);
}

Tiling tensor_core_tiling(const CudaDevice *device, bool portable) {
    return {NARROW_BLOCKS_PER_PROCESSOR * device->info.processors,
            (portable ? PORTABLE_WARPS : HOPPER_WARPS) * WARP_QUERIES};
}

void run_tensor_cores(CudaDevice *device, const Problem &problem, const PiecePlan &plan,
                      bool portable) {
    if (problem.key_format.encoding == CACHE_FP8) {
        run_if_it_fits<WIDEST_CODED, WIDEST_CODED, uint8_t>(device, problem, plan, portable);
        return;
    }
    if (run_if_it_fits<128, 64>(device, problem, plan, portable)) return;
    if (run_if_it_fits<128, 128>(device, problem, plan, portable)) return;
    if (run_if_it_fits<192, 128>(device, problem, plan, portable)) return;
    run_if_it_fits<WIDEST_KEY, WIDEST_VALUE>(device, problem, plan, portable);
}
