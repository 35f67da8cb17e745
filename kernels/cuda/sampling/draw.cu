// Inverts a cumulative sum by narrowing a range of tokens, 32-fold at a time.
#include "kernels/cuda/common.cuh"
#include "kernels/cuda/ops.cuh"

namespace {

constexpr int PARTS = 32; // a warp for each

struct Difference {
    const float *kept, *removed;
    float weight;

    __device__ float operator[](int token) const {
        return fmaxf(__fmul_rn(weight, kept[token]) - (removed ? removed[token] : 0), 0);
    }
};

// Fills `masses` for the equal parts of [begin, end), and returns their sum.
__device__ double weigh_parts(double *masses, const Difference &difference, int begin, int end) {
    int length = divide_up(end - begin, PARTS), part = threadIdx.x / WARP;
    int first = begin + part * length, last = min(first + length, end);
    double mass = 0;
#pragma unroll 8
    for (int token = first + threadIdx.x % WARP; token < last; token += WARP) {
        mass += difference[token];
    }
    mass = warp_reduce(mass, Add{});
    __syncthreads(); // the last masses may still be in use
    if (threadIdx.x % WARP == 0) masses[part] = mass;
    __syncthreads();
    return warp_reduce(masses[threadIdx.x % WARP], Add{});
}

// The part in which `target` falls, which is then made relative to it. Rounding can carry the
// target past the end, and then this is the last part with any mass.
__device__ int find_part(const double *masses, double &target) {
    int last_with_mass = 0;
    for (int part = 0; part < PARTS; part++) {
        if (!(masses[part] > 0)) continue;
        if (target < masses[part]) return part;
        target -= masses[part];
        last_with_mass = part;
    }
    target = INFINITY;
    return last_with_mass;
}

__global__ void __launch_bounds__(PARTS *WARP) draw_kernel(DrawArgs args) {
    __shared__ double masses[PARTS];
    take_turn();
    Draw draw = args.draws[blockIdx.x];
    int begin = 0, end = args.vocabulary;
    Difference difference = {
        args.kept + (int64_t)draw.kept_row * end,
        draw.removed_row == NO_ROW ? nullptr : args.removed + (int64_t)draw.removed_row * end,
        draw.weight};
    double total = weigh_parts(masses, difference, begin, end);
    if (args.mass && threadIdx.x == 0) args.mass[blockIdx.x] = (float)total;
    if (!(total > 0)) {
        difference = {difference.kept, nullptr, 1};
        total = weigh_parts(masses, difference, begin, end);
    }
    double target = draw.uniform * total;
    while (true) {
        int length = divide_up(end - begin, PARTS);
        begin += find_part(masses, target) * length;
        end = min(begin + length, end);
        if (end - begin <= 1) break;
        weigh_parts(masses, difference, begin, end);
    }
    if (threadIdx.x == 0) args.token[blockIdx.x] = begin;
}

} // namespace

void cuda_draw(CudaDevice *device, const DrawArgs *args) {
    launch(device, "draw", draw_kernel, {args->count, PARTS * WARP}, *args);
}
