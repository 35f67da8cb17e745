// The catalogue of faults, and the hooks at which rows are spoilt. Drafters inject the others.
#pragma once

#include "sim/spec/drafters/drafter.h"
#include "sim/spec/step.h"

typedef enum {
    FAULT_PADDED_STALE,
    FAULT_TARGET_STATE_BEFORE_NORM,
    FAULT_DRAFT_STATE_BEFORE_NORM,
    FAULT_SWAPPED_EH_PROJ,
    FAULT_POSITION_OFF_BY_ONE,
    FAULT_POSITION_FROZEN,
    FAULT_NO_YARN_SCALE,
    FAULT_MISSING_PROMPT,
    FAULT_NO_CATCH_UP,
    FAULT_FILLER_WRITES,
    FAULT_OLD_PAGE,
    FAULT_PREFIX_NEXT_TOKEN, // these last need a scheduler's paths
    FAULT_CHUNK_LAST_TOKEN,
    FAULT_RESUME_WITHOUT_CACHE,
    FAULT_TAPS_OFF_BY_ONE,
    FAULT_NO_VOCABULARY_MAP,
    FAULT_ONE_SLOT,
    FAULT_COUNT,
} FaultId;

typedef struct {
    const char *name, *mechanism, *symptom;
    unsigned traits;   // that the drafter must have, besides TRAIT_NETWORK
    bool needs_rounds; // it lives in the engine's bookkeeping, which a scan does not have
    bool needs_mixed, needs_prefix_cache; // it lives in a path that only those settings have
    uint32_t row_faults;                  // RowFault bits
} Fault;

extern const Fault fault_catalogue[FAULT_COUNT];

static inline bool has_fault(FaultSet faults, FaultId fault) {
    return faults >> fault & 1;
}

static inline bool fault_suits(FaultId fault, const SpecOptions *spec) {
    return drafter_has(spec, TRAIT_NETWORK | fault_catalogue[fault].traits);
}

// A rewrite of rows: a chunk's, the buffer's last span, on the host, and a round's on the device.
void faults_spoil_chunk(FaultSet faults, const Chunk *chunk, RowBuffer *buffer);
void faults_spoil_round(FaultSet faults, RoundArgs *round);
