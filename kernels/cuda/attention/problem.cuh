// One description of attention for all paths, and the pieces of work that it is cut into.
//
// A call runs a plan, then a kernel with one block per piece and key head, then a merge of the
// pieces that split a context.
#pragma once

#include "kernels/cache_entry.h"
#include "kernels/cuda/common.cuh"

constexpr int ANY_PATH = -1;
constexpr float NO_PEAK = -1e30f; // finite, so that a query that has seen no key yet makes no NaN

// The spans' contexts, laid end to end, from `start` on.
struct KeyWindow {
    int64_t start;
    int length;
};

// A "query" is a row and one of the `group` heads that share their keys: row * group + head.
struct Problem {
    HeadView query, output;
    float *lse; // optional [rows, heads]; needed with a window
    // By slot and key head. A key is `front_width` values of `front`, then the rest from `back`.
    HeadView front, back, values;
    EntryFormat key_format, value_format; // unless these are plain, those views count bytes
    int front_width, key_width, value_width;
    int key_heads, group;
    PagedCache cache; // gives the slots, unless there is a window
    KeyWindow window; // if it has a length: slots are places in it, and other keys are left out
    Rows rows;
    int path; // of the spans that are served, or ANY_PATH
    float scale;
    int sliding_window; // see AttendGqaArgs

    __host__ __device__ int heads() const {
        return key_heads * group;
    }
    int longest_span() const {
        return max_int(path == PATH_DECODE ? 0 : rows.prefill_query_length,
                       path == PATH_PREFILL ? 0 : rows.decode_query_length);
    }
    template <typename T> __device__ T *at(HeadView view, int query, int key_head) const {
        return head_of<T>(view, query / group, key_head * group + query % group);
    }
    // Neither this row nor a later one of its span sees an earlier key. Positions fall only between
    // a scan's blocks, whose rows stand beyond what is visible.
    __device__ int first_key_of(int row) const {
        if (!sliding_window) return 0;
        return max(min(rows.position[row], rows.visible[row] - 1) - sliding_window + 1, 0);
    }
    __device__ float &lse_at(int query, int key_head) const {
        return lse[(int64_t)(query / group) * heads() + key_head * group + query % group];
    }
};

// Reads a cache of the device's type T, or where Cached is uint8_t, of an FP8 format.
template <typename Cached> struct CacheReader {
    const EntryFormat &format;
    int width; // of an entry

    __device__ __forceinline__ float operator()(const Cached *head, int column) const {
        if constexpr (sizeof(Cached) == 1) {
            return entry_value(head, format, width, column);
        } else {
            return to_float(head[column]);
        }
    }
};

// Calls `body(T{}, Cached{})`.
template <typename Body>
void with_types(const CudaDevice *device, const Problem &problem, Body body) {
    with_type(device, [&](auto zero) {
        problem.key_format.encoding == CACHE_PLAIN ? body(zero, zero) : body(zero, uint8_t{});
    });
}

constexpr int NO_PARTIAL = -1;

// Consecutive queries of one span, over some of its keys.
struct alignas(VECTOR_BYTES) Piece {
    int first_query, queries;
    int first_key, end_key;
    int origin;  // the request slot, or with a window, the place of key 0
    int partial; // where its result goes if the context is split, else NO_PARTIAL
    int resumes; // it starts from the output and lse that an earlier window left
};

__device__ __forceinline__ int slot_of(const Problem &problem, const Piece &piece, int key) {
    return problem.window.length ? piece.origin + key
                                 : cache_slot(&problem.cache, piece.origin, key);
}

// Past the piece's last query, that of the last.
__device__ __forceinline__ int row_of_query(const Problem &problem, const Piece &piece, int query) {
    return (piece.first_query + min(query, piece.queries - 1)) / problem.group;
}

// The keys that one of the piece's queries takes.
__device__ __forceinline__ KeyRange keys_of(const Problem &problem, const Piece &piece, int query) {
    KeyRange seen =
        visible_entries(&problem.rows, row_of_query(problem, piece, query), problem.sliding_window);
    return {seen.first, min(piece.end_key, seen.end)};
}

// The end of the keys that any of them takes.
__device__ __forceinline__ int end_key_of(const Problem &problem, const Piece &piece) {
    return min(piece.end_key, problem.rows.visible[row_of_query(problem, piece, piece.queries)]);
}

// Queries whose result is spread over `splits` consecutive partials.
struct alignas(VECTOR_BYTES) Merge {
    int first_query, queries;
    int first_partial, splits;
};

// A list that the plan fills. The host knows only a bound of its length.
template <typename T> struct BoundedList {
    T *items;
    int *count;
    int bound;
};

constexpr int NARROW_QUERIES = 16; // in a piece that may split its context

struct PiecePlan {
    BoundedList<Piece> narrow, wide;
    BoundedList<Merge> merges;
    int64_t *starts; // [spans + 1] of each span's context, when all are laid end to end
    // By partial, key head and query: normalised outputs, and log2 of their softmax's sum.
    float *partial_outputs, *partial_masses;
    int partial_queries;

    __device__ int64_t partial_index(const Problem &problem, int partial, int key_head,
                                     int query) const {
        return ((int64_t)partial * problem.key_heads + key_head) * partial_queries + query;
    }
};

// Notes a query's softmax, and returns what its sums must be multiplied by. Peaks are in log2.
__device__ __forceinline__ float finish_softmax(const Problem &problem, const PiecePlan &plan,
                                                const Piece &piece, int key_head, int query,
                                                float peak, float mass, bool writes) {
    float log_mass = peak + log2f(mass);
    if (writes && piece.partial != NO_PARTIAL) {
        plan.partial_masses[plan.partial_index(problem, piece.partial, key_head, query)] = log_mass;
    } else if (writes && problem.lse) {
        problem.lse_at(piece.first_query + query, key_head) = log_mass * LN_2;
    }
    return mass == 0 ? 0 : 1 / mass;
}
