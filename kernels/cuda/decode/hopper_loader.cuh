// The loader: walks the block's pieces and has the copy engine fill the ring. One warp of the
// accumulators does this on the side, as there are no registers left for a warp of its own.
#pragma once

#include "kernels/cuda/decode/hopper_ring.cuh"

// The chunks lie closer together if there are fewer rows.
__device__ __forceinline__ void load_in_parts(const Ring &ring, const CUtensorMap *map,
                                              int first_row, int rows, uint64_t policy) {
    if (!elect_one()) return;
#pragma unroll
    for (int part = 0; part < PARTS; part++) {
        int bytes = rows * PART_CHUNKS * CHUNK_ROW_BYTES;
        barrier_expect(ring.filled(part), bytes);
        copy_box(ring.start() + part * bytes, map, 0, part * PART_CHUNKS, first_row,
                 ring.filled(part), policy);
    }
}

// Lane i gives the slot of box i. All count towards the first part.
__device__ __forceinline__ void load_boxes(const HopperCall &call, const Ring &ring, int entries,
                                           int slot) {
    int lane = threadIdx.x % WARP;
    entries = (entries + call.box_entries - 1) & -call.box_entries;
    if (lane < PARTS) barrier_expect(ring.filled(lane), lane == 0 ? entries * ENTRY_BYTES : 0);
    __syncwarp();
    uint32_t to = ring.start(), barrier = ring.filled(0);
#pragma unroll
    for (int box = 0; box < TILE / BAND; box++) {
        if (box * call.box_entries >= entries) break;
        int band = __shfl_sync(ALL_LANES, (unsigned)slot / BAND, box);
        if (elect_one()) {
            copy_box(to + box * call.box_entries * ENTRY_BYTES, &call.cache_map, band, 0, 0,
                     barrier, EVICT_FIRST);
        }
    }
}

__device__ __forceinline__ void prefetch_box(const HopperCall &call, int slot) {
    prefetch_bytes((const char *)call.cache.entries + (int64_t)slot * ENTRY_BYTES,
                   call.box_entries * ENTRY_BYTES);
}

// Steps to the block's next piece, which has no tokens if there is none.
__device__ __forceinline__ BlockWork take_piece(const HopperCall &call) {
    HopperShared &block = shared();
    const Schedule &schedule = call.schedule;
    while (block.unit.start < block.range.end) {
        int row = block.next_row;
        if (row < block.unit.rows) {
            block.next_row += schedule.pass_rows();
            return block_work(schedule, block.range, block.unit, block.split, row);
        }
        block.next_row = block.member * schedule.block_rows;
        block.unit = read_plan(call.plan.units + block.unit.index + 1);
    }
    return {};
}

// It looks each item up as soon as the one before is on its way.
struct HopperLoader {
    enum State { QUERIES, TILES, FINISHED } state = QUERIES;
    int token = 0, end_token = 0;
    int slot = 0; // lane i: of the next tile's box i

    __device__ __forceinline__ void look_up_tile(const HopperCall &call) {
        int offset = threadIdx.x % WARP * call.box_entries;
        if (offset < min(end_token - token, TILE)) {
            slot = cache_slot(&call.cache, shared().unit.request_slot, token + offset);
        }
    }

    __device__ __forceinline__ void look_up_piece(const HopperCall &call) {
        HopperShared &block = shared();
        BlockWork piece = {};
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

    // Entries are read once, or by a split at once, so they should push nothing else out of L2.
    __device__ __forceinline__ void load_tile(const HopperCall &call, const Ring &ring) {
        if (call.box_entries == TILE) {
            load_in_parts(ring, &call.cache_map, uniform(slot), TILE, EVICT_FIRST);
        } else {
            load_boxes(call, ring, min(end_token - token, TILE), slot);
        }
        token += TILE;
    }

    // Fills the empty ring. The plan knows the first box, if this block starts where its split
    // does.
    __device__ __forceinline__ void start(const HopperCall &call) {
        const HopperShared &block = shared();
        look_up_piece(call);
        slot = block.range.first_slot;
        bool known = call.box_entries == TILE && block.unit.index == block.range.first.index;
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
            load_in_parts(ring, &call.query_map, uniform(shared().query_row),
                          call.schedule.block_rows, EVICT_NORMAL);
            state = TILES;
        } else if (state == QUERIES) {
            barrier_arrive_if(threadIdx.x % WARP == 0, ring.filled(0));
            state = FINISHED;
        }
    }
};
