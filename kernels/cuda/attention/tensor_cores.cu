// Flash attention in bf16, head by head. Wide pieces are bound by their products and take a large
// block. Narrow ones are bound by memory and take a single warp, so that many stream at once.
#include "kernels/cuda/attention/pieces.cuh"
#include "kernels/cuda/attention/products.cuh"

#include <type_traits>

namespace {

constexpr int WIDEST_KEY = 256, WIDEST_VALUE = 256;
constexpr int HOPPER_WARPS = 8, PORTABLE_WARPS = 4, NARROW_BLOCKS_PER_PROCESSOR = 6;
// Blocks of this many heads are scheduled together, so that pieces meet the same keys in L2.
constexpr int HEADS_TOGETHER = 32;

// A thread has two queries, its "halves", and of each two columns in every eight.
template <typename Shape> struct Softmax : Fragments<Shape> {
    float peak[2], mass[2], correction[2]; // `mass` is this thread's share
    int end_key[2];

    static __device__ __forceinline__ int query_of(int half) {
        return threadIdx.x / WARP * WARP_QUERIES + threadIdx.x % WARP / 4 + 8 * half;
    }
    static __device__ __forceinline__ int column_of(int fragment) {
        return fragment * MMA_COLUMNS + 2 * (threadIdx.x % 4);
    }

    __device__ __forceinline__ void start(const Problem &problem, const Piece &piece, int head) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            int row = piece.first_query + min(query_of(half), piece.queries - 1);
            const bf16 *output = head_of<bf16>(problem.output, row, head);
            end_key[half] = end_key_of(problem, piece, query_of(half));
            peak[half] = piece.resumes ? problem.lse_at(row, head) * LOG2_E : NO_PEAK;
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

    // Turns the scores into weights, in place. `scale` is positive.
    template <bool MASKS> __device__ __forceinline__ void weigh(int first_key, float scale) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float best = -INFINITY, sum = 0;
            int seen = end_key[half] - first_key - column_of(0);
#pragma unroll
            for (int i = 0; i < Shape::KEYS / 4; i++) {
                float &score = this->scores[i / 2][2 * half + i % 2];
                if (MASKS && i / 2 * MMA_COLUMNS + i % 2 >= seen) score = -INFINITY;
                best = fmaxf(best, score);
            }
            best = fmaxf(peak[half], group_reduce<4>(best, Max{}) * scale);
            correction[half] = fast_exp2(peak[half] - best);
            peak[half] = best;
#pragma unroll
            for (int i = 0; i < Shape::KEYS / 4; i++) {
                float &score = this->scores[i / 2][2 * half + i % 2];
                score = fast_exp2(fmaf(score, scale, -best));
                sum += score;
            }
            mass[half] = fmaf(mass[half], correction[half], sum);
        }
    }

    // Packs the weights for their product, and rescales the sums to the new peak.
    __device__ __forceinline__ void adopt_weights() {
#pragma unroll
        for (int i = 0; i < Shape::KEYS / 4; i++) {
            const float *pair = this->scores[i / 2] + 2 * (i % 2);
            this->weights[i / 4][i % 4] = pack_bf16(pair[0], pair[1]);
        }
        if (__all_sync(ALL_LANES, correction[0] == 1 && correction[1] == 1)) return;
#pragma unroll
        for (int i = 0; i < Shape::VALUE_WIDTH / 2; i++) {
            this->sums[i / 4][i % 4] *= correction[i % 4 / 2];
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
            bf16 *output = head_of<bf16>(problem.output, piece.first_query + query, head);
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
template <typename Shape, typename Products> struct Pipeline {
    Loader<Shape> loader;
    uint32_t queries; // in shared memory, before the stages
    float scale;
    bool meets_early;
    int first_key;
    int stage = Shape::STAGES - 1; // that the last meeting completed
    Softmax<Shape> own;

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
        Products::publish_copies();
        // The warpgroups arrive from different places, which __syncthreads does not allow.
        if (Shape::THREADS == HOPPER_WARPS * WARP) {
            asm volatile("barrier.sync 1, %0;" ::"n"(Shape::THREADS) : "memory");
        } else {
            __syncthreads();
        }
        loader.copy_stage(stage_at(stage));
        stage = stage + 1 == Shape::STAGES ? 0 : stage + 1;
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
                 List<Piece> list, int heads_together) {
    using Products = std::conditional_t<Shape::THREADS == HOPPER_WARPS * WARP,
                                        WarpgroupProducts<Shape>, WarpProducts<Shape>>;
    extern __shared__ __align__(8 * BAND_ROW_BYTES) char tiles[];
    take_turn();
    int index = blockIdx.x / heads_together;
    int head = blockIdx.y * heads_together + blockIdx.x % heads_together;
    const Piece piece = list.items[index];
    if (index >= *list.count || head >= problem.key_heads) return;

    int all_see = end_key_of(problem, piece, 0),
        end_key = end_key_of(problem, piece, piece.queries);
    Pipeline<Shape, Products> pipeline = {{problem, piece, head, end_key},
                                          shared_address(tiles),
                                          problem.scale * LOG2_E,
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
              List<Piece> list) {
    int groups =
        Shape::QUERIES == NARROW_QUERIES ? 1 : divide_up(problem.key_heads, HEADS_TOGETHER);
    int together = divide_up(problem.key_heads, groups);
    launch(device, name, flash_kernel<Shape>,
           {dim3(list.bound * together, groups), Shape::THREADS, Shape::BYTES}, problem, plan, list,
           together);
}

template <int KEY_WIDTH, int VALUE_WIDTH>
bool run_if_it_fits(CudaDevice *device, const Problem &problem, const PiecePlan &plan,
                    bool portable) {
    if (problem.key_width > KEY_WIDTH || problem.value_width > VALUE_WIDTH) return false;
    constexpr int hopper_stages = VALUE_WIDTH == WIDEST_VALUE ? 2 : 3;
    using Hopper = Tiles<KEY_WIDTH, VALUE_WIDTH, HOPPER_WARPS, 64, hopper_stages>;
    using Portable = Tiles<KEY_WIDTH, VALUE_WIDTH, PORTABLE_WARPS, 32, 2>; // fits Ada's 99 KiB
    using Narrow = Tiles<KEY_WIDTH, VALUE_WIDTH, 1, 16, 3>;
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
    return device->info.dtype == DTYPE_BF16 && problem.group == 1 && problem.scale > 0 &&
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
    if (run_if_it_fits<128, 64>(device, problem, plan, portable)) return;
    if (run_if_it_fits<192, 128>(device, problem, plan, portable)) return;
    run_if_it_fits<WIDEST_KEY, WIDEST_VALUE>(device, problem, plan, portable);
}
