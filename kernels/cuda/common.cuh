// Small helpers that the kernels share: types, conversions and reductions.
#pragma once

#include "kernels/convert.h"
#include "kernels/cuda/device.cuh"

using bf16 = __nv_bfloat16;

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr int VECTOR_BYTES = 16; // the widest load
constexpr int QUAD = 4;          // lanes that share a row of a tensor-core accumulator
constexpr float LOG2_E = 1.44269504089f, LN_2 = 0.69314718056f;

// Calls `body(T{})` with T the device's type: `with_type(device, [&](auto zero) {...})`.
template <typename Body> void with_type(const CudaDevice *device, Body body) {
    if (device->info.dtype == DTYPE_BF16) {
        body(bf16{});
    } else {
        body(float{});
    }
}

// Whether every row starts on a vector's boundary.
inline bool vector_aligned(const void *data, int64_t stride_bytes) {
    return ((uintptr_t)data | (uintptr_t)stride_bytes) % VECTOR_BYTES == 0;
}

// Hands out aligned pieces of a scratch region. With no memory behind it, it only adds up sizes.
struct Carver {
    char *data = nullptr;
    size_t used = 0;

    template <typename T> T *take(size_t count) {
        constexpr size_t alignment = 256;
        T *piece = data ? (T *)(data + used) : nullptr;
        used += (count * sizeof(T) + alignment - 1) / alignment * alignment;
        return piece;
    }
};

template <typename T> __host__ __device__ __forceinline__ T *row_of(View view, int64_t row) {
    return (T *)view.data + row * view.stride;
}

template <typename T>
__host__ __device__ __forceinline__ T *head_of(HeadView view, int64_t row, int head) {
    return (T *)view.data + row * view.row_stride + head * view.head_stride;
}

__device__ __forceinline__ float to_float(float value) {
    return value;
}

__device__ __forceinline__ float to_float(bf16 value) {
    return __bfloat162float(value);
}

template <typename T> __device__ __forceinline__ T from_float(float value) {
    return T(value); // rounds to nearest
}

__device__ __forceinline__ uint32_t pack_bf16(float low, float high) {
    __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<uint32_t &>(pair);
}

__device__ __forceinline__ float2 unpack_bf16(uint32_t pair) {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000u)};
}

__device__ __forceinline__ float fast_exp2(float value) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
}

// N values that move in the fewest accesses.
template <typename T, int N>
struct alignas(sizeof(T) * N < VECTOR_BYTES ? sizeof(T) * N : VECTOR_BYTES) Packed {
    T at[N];
};

// Calls `visit(load(i), i)` on this thread's share of [begin, end), with several loads in flight.
template <typename Load, typename Visit>
__device__ __forceinline__ void for_each_in_batches(int begin, int end, Load load, Visit visit) {
    constexpr int batch = 8;
    int step = blockDim.x;
    for (int first = begin + threadIdx.x; first < end; first += batch * step) {
        decltype(load(0)) values[batch];
#pragma unroll
        for (int i = 0; i < batch; i++) values[i] = load(min(first + i * step, end - 1));
#pragma unroll
        for (int i = 0; i < batch; i++) {
            if (first + i * step < end) visit(values[i], first + i * step);
        }
    }
}

struct Add {
    template <typename T> __device__ __forceinline__ T operator()(T a, T b) const {
        return a + b;
    }
};

struct Max {
    template <typename T> __device__ __forceinline__ T operator()(T a, T b) const {
        return max(a, b);
    }
};

// The reductions give every thread the result, and combine in a fixed order.
template <typename T, typename Combine>
__device__ __forceinline__ T warp_reduce(T value, Combine combine) {
#pragma unroll
    for (int distance = WARP / 2; distance > 0; distance /= 2) {
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    }
    return value;
}

// Over aligned groups of LANES lanes.
template <int LANES, typename Combine>
__device__ __forceinline__ float group_reduce(float value, Combine combine) {
#pragma unroll
    for (int distance = 1; distance < LANES; distance *= 2) {
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    }
    return value;
}

// Over the eight lanes that share a column of a tensor-core accumulator.
template <typename Combine>
__device__ __forceinline__ float column_reduce(float value, Combine combine) {
#pragma unroll
    for (int distance = QUAD; distance < WARP; distance *= 2) {
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    }
    return value;
}

// Among THREADS threads that use the same name. __syncthreads uses 0.
template <int NAME, int THREADS> __device__ __forceinline__ void sync_group() {
    asm volatile("bar.sync %0, %1;" ::"n"(NAME), "n"(THREADS) : "memory");
}

// Likewise, and tells whether any had `condition`.
template <int NAME, int THREADS> __device__ __forceinline__ bool sync_group_or(bool condition) {
    int any;
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; bar.red.or.pred p, %2, %3, p;"
                 "selp.b32 %0, 1, 0, p; }"
                 : "=r"(any)
                 : "r"((int)condition), "n"(NAME), "n"(THREADS)
                 : "memory");
    return any;
}

// For a one-dimensional block of whole warps.
template <typename T, typename Combine>
__device__ __forceinline__ T block_reduce(T value, Combine combine, T identity) {
    __shared__ T of_warp[WARP];
    unsigned lane = threadIdx.x % WARP;
    value = warp_reduce(value, combine);
    __syncthreads(); // an earlier reduction may still be reading
    if (lane == 0) of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    return warp_reduce(lane < blockDim.x / WARP ? of_warp[lane] : identity, combine);
}

__device__ __forceinline__ float warp_sum(float value) {
    return warp_reduce(value, Add{});
}

__device__ __forceinline__ float warp_max(float value) {
    return warp_reduce(value, Max{});
}

__device__ __forceinline__ float block_sum(float value) {
    return block_reduce(value, Add{}, 0.0f);
}

__device__ __forceinline__ float block_max(float value) {
    return block_reduce(value, Max{}, -INFINITY);
}
