// The loader: walks the block's pieces and has the copy engine fill the ring. One warp of the
// accumulators does this on the side, as there are no registers left for a warp of its own.
#pragma once

#include "kernels/cuda/decode/hopper_ring.cuh"

__device__ __forceinline__ void expect_rows(const Ring &ring, int rows) {
    int lane = threadIdx.x % WARP;
    if (lane < PARTS) barrier_expect(ring.filled(lane), rows * PART_CHUNKS * CHUNK_ROW_BYTES);
    __syncwarp();
}

// The chunks of the queries lie closer together if the block takes fewer rows.
__device__ __forceinline__ void load_queries(const HopperCall &call, const Ring &ring,
                                             int first_row) {
    int rows = call.schedule.block_rows;
    expect_rows(ring, rows);
    if (!elect_one()) return;
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; chunk += PART_CHUNKS) {
        copy_box(ring.chunk(0) + chunk * rows * CHUNK_ROW_BYTES, &call.query_map, chunk, first_row,
                 ring.filled(chunk / PART_CHUNKS), EVICT_NORMAL);
    }
}

// Entries are read once, or by a gang at once, so they should not push anything else out of L2.
__device__ __forceinline__ void load_box(const HopperCall &call, const Ring &ring, int row,
                                         int slot) {
#pragma unroll 1
    for (int chunk = 0; chunk < CHUNKS; chunk += call.box_chunks) {
        copy_box(ring.chunk(chunk) + row * CHUNK_ROW_BYTES, &call.cache_map, chunk, slot,
                 ring.filled(chunk / PART_CHUNKS), EVICT_FIRST);
    }
}

__device__ __forceinline__ void prefetch_box(const HopperCall &call, int slot) {
    prefetch_bytes((const char *)call.cache.entries + (int64_t)slot * ENTRY_BYTES,
                   call.box_entries * ENTRY_BYTES);
}

// Steps to the block's next piece, which has no tokens if there is none.
__device__ __forceinline__ Piece take_piece(const HopperCall &call) {
    Shared &block = shared();
    const Schedule &schedule = call.schedule;
    while (block.unit.start < block.stretch.end) {
        int row = block.next_row;
        if (row < block.unit.rows) {
            block.next_row += schedule.pass_rows();
            return piece_of(schedule, block.stretch, block.unit, block.gang, row);
        }
        block.next_row = block.member * schedule.block_rows;
        block.unit = read_plan(call.plan.units + block.unit.index + 1);
    }
    return {};
}

// It looks each item up as soon as the one before is on its way.
struct Loader {
    enum State { QUERIES, TILES, FINISHED } state = QUERIES;
    int token = 0, end_token = 0;
    int slot = 0; // lane i: of the next tile's box i

    __device__ __forceinline__ void look_up_tile(const HopperCall &call) {
        int offset = threadIdx.x % WARP * call.box_entries;
        if (offset < min(end_token - token, TILE)) {
            slot = cache_slot(&call.cache, shared().unit.seat, token + offset);
        }
    }

    __device__ __forceinline__ void look_up_piece(const HopperCall &call) {
        Shared &block = shared();
        Piece piece = {};
        if (threadIdx.x % WARP == 0) {
            piece = take_piece(call);
            block.pieces[block.pieces_taken++ % PIECES_AHEAD] = piece;
            block.query_row = piece.first_row;
        }
        __syncwarp();
        state = QUERIES;
        token = uniform(piece.first_token);
        end_token = token + uniform(piece.tokens);
    }

    __device__ __forceinline__ void load_tile(const HopperCall &call, const Ring &ring) {
        int rows = (min(end_token - token, TILE) + call.box_entries - 1) & -call.box_entries;
        expect_rows(ring, rows);
#pragma unroll 1
        for (int box = 0, row = 0; row < rows; box++, row += call.box_entries) {
            int first_slot = __shfl_sync(ALL_LANES, slot, box);
            if (elect_one()) load_box(call, ring, row, first_slot);
        }
        token += TILE;
    }

    // Fills the empty ring. The plan knows the first box, if this block starts where its gang does.
    __device__ __forceinline__ void start(const HopperCall &call) {
        const Shared &block = shared();
        look_up_piece(call);
        slot = block.stretch.first_slot;
        bool known = call.box_entries == TILE && block.unit.index == block.stretch.first.index;
        wait_for_earlier_kernels();
        if (!known) look_up_tile(call);
#pragma unroll 1
        for (Ring ring; ring.parity == 0; ring.advance()) load_next(call, ring);
    }

    // Into a free stage.
    __device__ __forceinline__ void load_next(const HopperCall &call, const Ring &ring) {
        if (state == TILES) {
            load_tile(call, ring);
            if (token >= end_token) look_up_piece(call);
            look_up_tile(call);
        } else if (state == QUERIES && token < end_token) {
            load_queries(call, ring, uniform(shared().query_row));
            state = TILES;
        } else if (state == QUERIES) {
            barrier_arrive_if(threadIdx.x % WARP == 0, ring.filled(0));
            state = FINISHED;
        }
    }
};
