// The decode kernel for Ampere and Ada: mma.sync, cp.async, any page size.
//
// Each step takes 32 entries. For the scores, a warp takes half the entries and a quarter of their
// width, with its part of the queries in registers. For the values, it takes 64 latent columns. So
// each product reads an entry from shared memory once.
#include "kernels/cuda/decode/combine.cuh"
#include "kernels/cuda/fp8_codes.cuh"
#include "kernels/cuda/mma.cuh"

namespace {

constexpr int THREADS = 256, WARPS = THREADS / WARP;
constexpr int STEP = 32, MAX_STAGES = 4;
constexpr int QUARTERS = 4, QUARTER_DEPTH = ENTRY / QUARTERS / 16; // in products of depth 16
constexpr int ROW_LANES = THREADS / STEP;         // threads that share an entry, or a query row
constexpr int WARP_BLOCKS = LATENT / WARPS / 8;   // a warp's accumulators for 16 rows
constexpr int PITCH = ENTRY_BYTES + VECTOR_BYTES; // padded against bank conflicts
constexpr int STAGE_BYTES = STEP * PITCH, PADDED_STEP = STEP + 8;
static_assert(WARPS == PARTIAL_SEGMENTS && THREADS / ROW_LANES == AMPERE_BLOCK_ROWS);

// The stages follow it.
struct AmpereShared {
    float scores[QUARTERS][AMPERE_BLOCK_ROWS][PADDED_STEP];
    bf16 weights[AMPERE_BLOCK_ROWS][PADDED_STEP];
    float factors[AMPERE_BLOCK_ROWS];
    RowTotal totals[AMPERE_BLOCK_ROWS];
};

// Copies a piece's steps in order. Entries past its end become zeros.
struct AmpereLoader {
    const PagedCache &cache;
    int request_slot, token, end_token;
    int slot = NO_SLOT; // looked up a step ahead

    __device__ void look_up() {
        slot = token < end_token ? cache_slot(&cache, request_slot, token) : NO_SLOT;
    }

    // Each vector of codes lands at the start of the place that its values will take. A tile's
    // scales go to the row's padding.
    template <bool TILED> __device__ void copy_codes(uint32_t row, int offset) const {
        using Entry = CodedEntry<TILED>;
        const char *from = (const char *)cache.entries + (int64_t)max(slot, 0) * Entry::BYTES;
        for (int at = offset; at < (TILED ? LATENT : ENTRY); at += ROW_LANES * VECTOR_BYTES) {
            copy_async(row + 2 * at, from + at, slot != NO_SLOT);
        }
        if (!TILED) return;
        copy_async(row + 2 * LATENT + offset, from + Entry::ROPE_START + offset, slot != NO_SLOT);
        if (offset == 0) copy_async(row + ENTRY_BYTES, from + Entry::SCALES, slot != NO_SLOT);
    }

    // In place, once this thread's copies of the step have arrived.
    __device__ void widen_step(char *stage) const {
        bool tiled = cache.format.encoding == CACHE_FP8_TILES;
        char *row = stage + threadIdx.x / ROW_LANES * PITCH;
        __syncwarp();
        for (int at = threadIdx.x % ROW_LANES * VECTOR_BYTES; at < (tiled ? LATENT : ENTRY);
             at += ROW_LANES * VECTOR_BYTES) {
            float scale = tiled ? ((const float *)(row + ENTRY_BYTES))[at / FP8_BLOCK] : 1;
            uint4 *place = (uint4 *)(row + 2 * at), codes = *place;
            place[0] = widen_codes({codes.x, codes.y}, scale);
            place[1] = widen_codes({codes.z, codes.w}, scale);
        }
    }

    __device__ void copy_step(uint32_t stage) {
        int entry = threadIdx.x / ROW_LANES, offset = threadIdx.x % ROW_LANES * VECTOR_BYTES;
        uint32_t row = stage + entry * PITCH;
        if (token - entry < end_token && cache.format.encoding == CACHE_PLAIN) {
            const char *from = (const char *)cache.entries + (int64_t)max(slot, 0) * ENTRY_BYTES;
#pragma unroll
            for (int at = 0; at < ENTRY_BYTES; at += ROW_LANES * VECTOR_BYTES) {
                copy_async(row + offset + at, from + offset + at, slot != NO_SLOT);
            }
        } else if (token - entry < end_token) {
            cache.format.encoding == CACHE_FP8 ? copy_codes<false>(row, offset)
                                               : copy_codes<true>(row, offset);
        }
        commit_copies();
        token += STEP;
        look_up();
    }
};

__device__ void wait_for_oldest_step(int stages) {
    static_assert(MAX_STAGES == 4);
    if (stages == 2) wait_for_copies<0>();
    if (stages == 3) wait_for_copies<1>();
    if (stages == 4) wait_for_copies<2>();
}

// GROUPS counts the block's query rows in sixteens.
template <int GROUPS> struct Attention {
    const DecodeCall &call;
    const BlockWork &piece;
    AmpereShared &shared;
    int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    uint32_t queries[GROUPS][QUARTER_DEPTH][4] = {};
    float sums[GROUPS][WARP_BLOCKS][4] = {};
    RowTotal total = {NO_SCORE, 0}; // of row threadIdx.x / ROW_LANES; the sum is this thread's part
    int visible = 0;

    __device__ void load_queries() {
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
#pragma unroll
            for (int i = 0; i < 4; i++) {
                int row = group * 16 + i % 2 * 8 + lane / QUAD;
                if (row >= piece.rows) continue;
                const bf16 *from = call.query + (int64_t)(piece.first_row + row) * ENTRY +
                                   warp % QUARTERS * QUARTER_DEPTH * 16 + i / 2 * 8 +
                                   lane % QUAD * 2;
#pragma unroll
                for (int k = 0; k < QUARTER_DEPTH; k++) {
                    queries[group][k][i] = *(const uint32_t *)(from + k * 16);
                }
            }
        }
        int row = threadIdx.x / ROW_LANES;
        if (row < piece.rows) visible = call.visible[(piece.first_row + row) / call.heads];
    }

    __device__ void score(uint32_t stage) {
        int quarter = warp % QUARTERS, first_entry = warp / QUARTERS * 16;
        uint32_t address = stage + (first_entry + lane / 16 * 8 + lane % 8) * PITCH +
                           quarter * QUARTER_DEPTH * 32 + lane / 8 % 2 * VECTOR_BYTES;
        float scores[GROUPS][2][4] = {};
#pragma unroll
        for (int k = 0; k < QUARTER_DEPTH; k++) {
            uint32_t keys[4];
            load_matrices(keys, address + k * 32);
#pragma unroll
            for (int group = 0; group < GROUPS; group++) {
                mma_bf16(scores[group][0], queries[group][k], keys[0], keys[1]);
                mma_bf16(scores[group][1], queries[group][k], keys[2], keys[3]);
            }
        }
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const float *pair = scores[group][i / 2] + i % 2 * 2;
                float *row = shared.scores[quarter][group * 16 + i % 2 * 8 + lane / QUAD];
                *(float2 *)(row + first_entry + i / 2 * 8 + lane % QUAD * 2) = {pair[0], pair[1]};
            }
        }
    }

    __device__ void weigh(int first_token) {
        int row = threadIdx.x / ROW_LANES, column = threadIdx.x % ROW_LANES * 4;
        if (row >= GROUPS * 16) return;
        float scores[4] = {}, largest = -INFINITY;
#pragma unroll
        for (int quarter = 0; quarter < QUARTERS; quarter++) {
            auto part = *(const Packed<float, 4> *)&shared.scores[quarter][row][column];
#pragma unroll
            for (int i = 0; i < 4; i++) scores[i] += part.at[i];
        }
#pragma unroll
        for (int i = 0; i < 4; i++) {
            scores[i] =
                first_token + column + i < visible ? scores[i] * call.scale_log2 : -INFINITY;
            largest = fmaxf(largest, scores[i]);
        }
        float factor = total.admit(group_reduce<ROW_LANES>(largest, Max{}));
        if (column == 0) shared.factors[row] = factor;
#pragma unroll
        for (float &score : scores) {
            score = fast_exp2(score - total.reference);
            total.sum += score;
        }
        *(uint2 *)&shared.weights[row][column] = {pack_bf16(scores[0], scores[1]),
                                                  pack_bf16(scores[2], scores[3])};
    }

    __device__ void accumulate(uint32_t stage) {
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
            const float *factors = shared.factors + group * 16 + lane / QUAD;
            scale_rows(sums[group], factors[0], factors[8]);
        }
#pragma unroll
        for (int k = 0; k < STEP; k += 16) {
            uint32_t weights[GROUPS][4];
#pragma unroll
            for (int group = 0; group < GROUPS; group++) {
                const bf16 *from = &shared.weights[group * 16 + lane % 16][k + lane / 16 * 8];
                load_matrices(weights[group], shared_address(from));
            }
#pragma unroll
            for (int block = 0; block < WARP_BLOCKS; block += 2) {
                uint32_t values[4];
                int vector = warp * WARP_BLOCKS + block + lane / 16;
                load_matrices_transposed(values,
                                         stage + (k + lane % 16) * PITCH + vector * VECTOR_BYTES);
#pragma unroll
                for (int group = 0; group < GROUPS; group++) {
                    mma_bf16(sums[group][block], weights[group], values[0], values[1]);
                    mma_bf16(sums[group][block + 1], weights[group], values[2], values[3]);
                }
            }
        }
    }

    __device__ void store() {
        total.sum = group_reduce<ROW_LANES>(total.sum, Add{});
        if (threadIdx.x % ROW_LANES == 0) shared.totals[threadIdx.x / ROW_LANES] = total;
        __syncthreads();
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
            scale_rows(sums[group], call.value_scale, call.value_scale);
            const RowTotal *totals = shared.totals + group * 16 + lane / QUAD;
            WarpResult<WARP_BLOCKS>{sums[group], group * 16, warp}.store(
                call, piece, {totals[0], totals[8]}, (uint4 *)(&shared + 1));
        }
        __syncthreads();
    }

    __device__ void run(int request_slot, int stages) {
        uint32_t first_stage = shared_address(&shared + 1);
        int end_token = piece.first_token + piece.tokens;
        AmpereLoader loader = {call.cache, request_slot,
                               piece.first_token + (int)threadIdx.x / ROW_LANES, end_token};
        loader.look_up();
        for (int i = 0; i < stages - 1; i++) loader.copy_step(first_stage + i * STAGE_BYTES);
        load_queries();
        int current = 0, spent = stages - 1;
        for (int token = piece.first_token; token < end_token; token += STEP) {
            wait_for_oldest_step(stages);
            if (call.cache.format.encoding != CACHE_PLAIN)
                loader.widen_step((char *)(&shared + 1) + current * STAGE_BYTES);
            __syncthreads();
            loader.copy_step(first_stage + spent * STAGE_BYTES);
            score(first_stage + current * STAGE_BYTES);
            __syncthreads();
            weigh(token);
            __syncthreads();
            accumulate(first_stage + current * STAGE_BYTES);
            spent = current;
            current = current + 1 == stages ? 0 : current + 1;
        }
        store();
    }
};

template <int GROUPS>
__global__ void __launch_bounds__(THREADS, 1)
    ampere_kernel(const __grid_constant__ DecodeCall call, int stages) {
    extern __shared__ uint4 memory[];
    const Schedule &schedule = call.schedule;
    int split = blockIdx.x / schedule.blocks_per_split,
        member = blockIdx.x % schedule.blocks_per_split;
    SplitRange range = read_plan(call.plan.ranges + split);
    wait_for_earlier_kernels();
    let_next_kernel_start();
    for (Unit unit = range.first; unit.start < range.end; unit = call.plan.units[unit.index + 1]) {
        for (int row = member * schedule.block_rows; row < unit.rows; row += schedule.pass_rows()) {
            BlockWork piece = block_work(schedule, range, unit, split, row);
            Attention<GROUPS>{call, piece, *(AmpereShared *)memory}.run(unit.request_slot, stages);
        }
    }
}

} // namespace

void attend_ampere(CudaDevice *device, const DecodeCall &call) {
    int stages =
        min((int)((device->shared_memory_limit - sizeof(AmpereShared)) / STAGE_BYTES), MAX_STAGES);
    unsigned workers = call.schedule.workers();
    launch(device, "attend_latent_ampere",
           call.schedule.block_rows <= 16 ? ampere_kernel<1> : ampere_kernel<2>,
           {workers, THREADS, sizeof(AmpereShared) + stages * STAGE_BYTES}, call, stages);
    launch_combine<WARPS>(device, call);
}
