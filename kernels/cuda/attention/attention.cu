// States each attention operation as a Problem, and picks its kernels.
#include "kernels/cuda/attention/pieces.cuh"
#include "kernels/cuda/blas.cuh"
#include "kernels/cuda/ops.cuh"

#include <algorithm>

namespace {

// Contexts are expanded one window at a time, as in vLLM, so that memory does not grow with them.
constexpr size_t WINDOW_BYTES = (size_t)256 << 20;
constexpr int GATHER_WARPS = 8;

void *advanced(const CudaDevice *device, void *data, int elements) {
    return data ? (char *)data + elements * dtype_size(device->info.dtype) : nullptr;
}

// Keys and values are read from the cache itself. A head's value starts `value_start` after its
// key.
void read_from_cache(const CudaDevice *device, Problem &problem, int head_stride, int value_start) {
    const PagedCache &cache = problem.cache;
    int size = cache.format.encoding == CACHE_PLAIN ? (int)dtype_size(device->info.dtype) : 1;
    int stride = entry_bytes(cache.format, cache.width, device->info.dtype) / size;
    problem.front = problem.back = problem.values = {cache.entries, stride, head_stride};
    if (cache.entries) problem.values.data = (char *)cache.entries + value_start * size;
    problem.key_format = problem.value_format = cache.format;
}

Problem latent_problem(const CudaDevice *device, const AttendLatentArgs &args) {
    int heads = args.shape.heads, latent = args.shape.latent, width = latent + args.shape.rope;
    Problem problem = {};
    problem.query = {(void *)args.query, (int64_t)heads * width, width};
    problem.output = {args.output, (int64_t)heads * latent, latent};
    problem.lse = args.lse;
    problem.front_width = problem.key_width = width;
    problem.value_width = latent;
    problem.key_heads = 1;
    problem.group = heads;
    problem.cache = args.cache;
    problem.rows = args.rows;
    problem.path = PATH_DECODE;
    problem.scale = args.scale;
    read_from_cache(device, problem, 0, 0);
    return problem;
}

// All but where the keys and values lie.
template <typename Args> Problem problem_by_head(const Args &args, int path) {
    Problem problem = {};
    problem.query = args.query;
    problem.output = args.output;
    problem.front_width = problem.key_width = args.shape.nope + args.shape.rope;
    problem.value_width = args.shape.value;
    problem.key_heads = args.shape.heads;
    problem.group = 1;
    problem.cache = args.cache;
    problem.rows = args.rows;
    problem.path = path;
    problem.scale = args.scale;
    return problem;
}

Problem gqa_problem(const CudaDevice *device, const AttendGqaArgs &args) {
    int size = args.shape.head_size;
    Problem problem = {};
    problem.query = {args.query.data, args.query.stride, size};
    problem.output = {args.output.data, args.output.stride, size};
    problem.front_width = problem.key_width = problem.value_width = size;
    problem.key_heads = args.shape.key_heads;
    problem.group = args.shape.heads / args.shape.key_heads;
    problem.cache = args.cache;
    problem.rows = args.rows;
    problem.path = ANY_PATH;
    problem.scale = args.scale;
    problem.sliding_window = args.window;
    read_from_cache(device, problem, 2 * size, size);
    problem.value_format.scale = args.cache.format.value_scale;
    return problem;
}

struct Kernels {
    bool tensor_cores, portable;
    Tiling tiling;
};

Kernels choose_kernels(const CudaDevice *device, const Problem &problem, DecodeKernel wanted) {
    if (wanted == DECODE_KERNEL_GENERAL || !tensor_cores_take(device, problem)) {
        return {false, false, general_tiling(device)};
    }
    bool portable = wanted == DECODE_KERNEL_AMPERE || !device->runs_sm_90a;
    return {true, portable, tensor_core_tiling(device, portable)};
}

void run_plan(CudaDevice *device, const Problem &problem, const PiecePlan &plan, Kernels kernels) {
    if (kernels.tensor_cores) {
        run_tensor_cores(device, problem, plan, kernels.portable);
    } else {
        run_general(device, problem, plan);
    }
    merge_partials(device, problem, plan);
}

bool scratch_holds(CudaDevice *device, size_t bytes) {
    size_t reserved = device->scratch[SCRATCH_ATTENTION].bytes;
    if (bytes <= reserved) return true;
    device_fail(device, "%s needs %zu bytes of scratch memory, but %zu were reserved",
                device->operation, bytes, reserved);
    return false;
}

// The scratch memory starts with the counters, which nothing else may overwrite.
constexpr size_t COUNTER_BYTES = MEETING_COUNTERS * sizeof(MeetingCounter);

Carver scratch_of(const CudaDevice *device) {
    return {device->scratch[SCRATCH_ATTENTION].data, COUNTER_BYTES};
}

void attend(CudaDevice *device, const Problem &problem, DecodeKernel wanted, Carver carver) {
    if (problem.longest_span() == 0 || problem.rows.span_count == 0) return;
    Kernels kernels = choose_kernels(device, problem, wanted);
    PiecePlan plan = carve_plan(carver, problem, kernels.tiling);
    if (!scratch_holds(device, carver.used)) return;
    make_plan(device, problem, plan, kernels.tiling);
    run_plan(device, problem, plan, kernels);
}

// A warp copies the cache entry that belongs in one place of the window. If it is CODED, a word is
// a value of the device's type.
template <typename Word, bool CODED>
__global__ void gather_kernel(const __grid_constant__ Problem problem, const int64_t *starts,
                              Word *gathered, int words) {
    take_turn();
    int place = blockIdx.x * GATHER_WARPS + threadIdx.x / WARP;
    int span = 0, end = problem.rows.span_count;
    int64_t position = problem.window.start + place;
    if (place >= problem.window.length || position >= starts[end]) return;
    while (end - span > 1) {
        int middle = (span + end) / 2;
        (starts[middle] <= position ? span : end) = middle;
    }
    int64_t slot =
        cache_slot(&problem.cache, problem.rows.spans[span].request_slot, position - starts[span]);
    const PagedCache &cache = problem.cache;
    Word *to = gathered + (int64_t)place * words;
#pragma unroll 4
    for (int i = threadIdx.x % WARP; i < words; i += WARP) {
        if constexpr (CODED) {
            const char *entry =
                (const char *)cache.entries + slot * entry_bytes(cache.format, words, DTYPE_FP8);
            to[i] = entry_value(entry, cache.format, words, i);
        } else {
            to[i] = ((const Word *)cache.entries)[slot * words + i];
        }
    }
}

void gather(CudaDevice *device, const Problem &problem, const PiecePlan &plan, void *gathered) {
    int bytes = (int)(problem.cache.width * dtype_size(device->info.dtype));
    LaunchShape shape = {(unsigned)divide_up(problem.window.length, GATHER_WARPS),
                         GATHER_WARPS * WARP};
    auto copy_as = [&](auto word, auto coded) {
        using Word = decltype(word);
        launch(device, "gather_context", gather_kernel<Word, decltype(coded)::value>, shape,
               problem, plan.starts, (Word *)gathered, bytes / (int)sizeof(Word));
    };
    if (problem.cache.format.encoding != CACHE_PLAIN) {
        with_type(device, [&](auto zero) { copy_as(zero, std::true_type{}); });
    } else if (vector_aligned(problem.cache.entries, bytes)) {
        copy_as(uint4{}, std::false_type{});
    } else {
        copy_as(uint16_t{}, std::false_type{});
    }
}

struct Expansion {
    int window_length;
    float *lse;
    void *gathered, *expanded; // [window_length, latent + rope] and [.., heads, (nope | value)]
};

Expansion carve_expansion(Carver &carver, const CudaDevice *device, MlaShape shape, int rows,
                          int64_t contexts) {
    size_t size = dtype_size(device->info.dtype), entry = size * (shape.latent + shape.rope);
    size_t expanded = size * shape.heads * (shape.nope + shape.value);
    constexpr int step = 256; // whole tiles of the product
    int64_t fitting = max((size_t)1, WINDOW_BYTES / max(entry + expanded, size) / step) * step;
    Expansion expansion = {(int)min(fitting, contexts), nullptr, nullptr, nullptr};
    expansion.lse = carver.take<float>((size_t)rows * shape.heads);
    expansion.gathered = carver.take<char>(expansion.window_length * entry);
    expansion.expanded = carver.take<char>(expansion.window_length * expanded);
    return expansion;
}

size_t plan_bytes(const Problem &problem, Tiling tiling) {
    Carver carver;
    carve_plan(carver, problem, tiling);
    return carver.used;
}

size_t plan_bytes_of_any_kernel(const CudaDevice *device, const Problem &problem) {
    return std::max(plan_bytes(problem, general_tiling(device)),
                    plan_bytes(problem, tensor_core_tiling(device, true)));
}

Rows largest_rows(const DeviceLimits *limits) {
    Rows rows = {};
    rows.count = limits->rows;
    rows.span_count = limits->spans;
    // A pass may round these bounds up.
    rows.decode_query_length = max(2 * limits->rows, MAX_QUERY_LENGTH);
    rows.max_context = 2 * limits->context;
    return rows;
}

size_t mla_scratch_bytes(const CudaDevice *device, const DeviceLimits *limits) {
    if (limits->shape.heads == 0) return 0;
    AttendLatentArgs latent = {};
    latent.shape = limits->shape;
    latent.rows = largest_rows(limits);
    AttendHeadsArgs heads = {};
    heads.shape = latent.shape;
    heads.rows = latent.rows;

    Carver carver;
    carve_expansion(carver, device, limits->shape, limits->rows,
                    (int64_t)limits->spans * latent.rows.max_context);
    return carver.used +
           std::max(plan_bytes(latent_problem(device, latent), general_tiling(device)),
                    plan_bytes_of_any_kernel(device, problem_by_head(heads, ANY_PATH)));
}

size_t gqa_scratch_bytes(const CudaDevice *device, const DeviceLimits *limits) {
    if (limits->gqa.heads == 0) return 0;
    AttendGqaArgs args = {};
    args.shape = limits->gqa;
    args.rows = largest_rows(limits);
    Carver lse;
    lse.take<float>((size_t)limits->rows * args.shape.heads);
    size_t most = plan_bytes_of_any_kernel(device, gqa_problem(device, args));
    for (int length = 1; length <= MAX_QUERY_LENGTH; length++) {
        Carver decode;
        args.rows.decode_query_length = length;
        carve_gqa_decode(decode, device, gqa_problem(device, args));
        most = std::max(most, decode.used);
    }
    return lse.used + most;
}

} // namespace

size_t attention_scratch_bytes(const CudaDevice *device, const DeviceLimits *limits) {
    return COUNTER_BYTES +
           std::max(mla_scratch_bytes(device, limits), gqa_scratch_bytes(device, limits));
}

void attend_latent_general(CudaDevice *device, const AttendLatentArgs *args) {
    attend(device, latent_problem(device, *args), DECODE_KERNEL_GENERAL, scratch_of(device));
}

void cuda_attend_tail(CudaDevice *device, const AttendTailArgs *args) {
    merge_tails(device, latent_problem(device, args->shared), args->tail);
}

void cuda_attend_gqa(CudaDevice *device, const AttendGqaArgs *args) {
    Problem problem = gqa_problem(device, *args);
    Carver carver = scratch_of(device);
    if (args->tail.length)
        problem.lse = carver.take<float>((size_t)args->rows.count * problem.heads());
    if (!scratch_holds(device, carver.used)) return;
    if (args->kernel != DECODE_KERNEL_GENERAL && gqa_decode_takes(device, problem)) {
        Carver own = carver;
        PiecePlan plan = carve_gqa_decode(own, device, problem);
        if (!scratch_holds(device, own.used)) return;
        run_gqa_decode(device, problem, plan, (MeetingCounter *)carver.data);
        problem.path = PATH_PREFILL;
    }
    attend(device, problem, args->kernel, carver);
    if (args->tail.length) merge_tails(device, problem, args->tail);
}

void cuda_attend_heads(CudaDevice *device, const AttendHeadsArgs *args) {
    Problem problem = problem_by_head(*args, ANY_PATH);
    read_from_cache(device, problem, problem.key_width + problem.value_width, problem.key_width);
    attend(device, problem, args->kernel, scratch_of(device));
}

void cuda_attend_expanded(CudaDevice *device, const AttendExpandedArgs *args) {
    const MlaShape &shape = args->shape;
    const Rows &rows = args->rows;
    int64_t contexts =
        min((int64_t)rows.prefill_context, (int64_t)rows.span_count * rows.max_context);
    if (rows.prefill_query_length == 0 || contexts == 0) return;
    Carver carver = scratch_of(device);
    Expansion expansion = carve_expansion(carver, device, shape, rows.count, contexts);

    Problem problem = problem_by_head(*args, PATH_PREFILL);
    int per_head = shape.nope + shape.value, expanded_width = shape.heads * per_head;
    problem.lse = expansion.lse;
    problem.front_width = shape.nope;
    problem.front = {expansion.expanded, expanded_width, per_head};
    problem.back = {advanced(device, expansion.gathered, shape.latent), args->cache.width, 0};
    problem.values = {advanced(device, expansion.expanded, shape.nope), expanded_width, per_head};
    Kernels kernels = choose_kernels(device, problem, args->kernel);
    PiecePlan plan = carve_plan(carver, problem, kernels.tiling);
    if (!scratch_holds(device, carver.used)) return;

    for (int64_t start = 0; start < contexts; start += expansion.window_length) {
        problem.window = {start, (int)min((int64_t)expansion.window_length, contexts - start)};
        make_plan(device, problem, plan, kernels.tiling);
        gather(device, problem, plan, expansion.gathered);
        blas_multiply(device, {{expansion.gathered, args->cache.width},
                               {args->kv_b.data, shape.latent},
                               {expansion.expanded, expanded_width},
                               problem.window.length,
                               expanded_width,
                               shape.latent});
        run_plan(device, problem, plan, kernels);
    }
}
