// One trace in one run, round by round, with every draft and the drafter's row that gave it.
#pragma once

#include "analysis/observed/round_map.h"
#include "sim/engine/engine.h"
#include "sim/engine/tables.h"

typedef struct {
    int position, drafted, accepted; // as in RoundRow
    DraftRow drafts[MAX_DRAFT_LENGTH];
} LoggedRound;

// A zeroed value is empty.
typedef struct {
    char *id;
    int32_t *tokens; // the prompt, then the output that was recorded or, in a live run, generated
    int prompt_length, length;
    LoggedRound *rounds;
    size_t count, capacity;
} RoundLog;

// Whether a trace's rounds depend on the traces that run beside it.
bool job_depends_on_batch(const Job *job);
// Runs `count` of the job's traces from `first` on, and fills a log of rounds for each.
bool round_logs_run(const Job *job, size_t first, size_t count, RoundLog *round_logs, Error *err);
void round_log_free(RoundLog *round_log);

// The tokens that follow the round's position and that it emitted.
int round_log_emitted(const RoundLog *round_log, const LoggedRound *round);

// The ways in which two rounds can differ, from cause to effect.
typedef enum { PART_ROWS, PART_DRAFTS, PART_OUTCOME, PART_KINDS } PartKind;
enum { NEVER_PARTS = -1 };

// For each way, the first round that differs so, up to the first with another outcome: later rounds
// start at other positions.
typedef struct {
    int rounds[PART_KINDS];
} Parting;

// Slots say something only where both runs gave the trace the same pages.
Parting round_logs_part(const RoundLog *a, const RoundLog *b, bool compare_slots);
bool draft_rows_differ(const DraftRow *a, const DraftRow *b, bool compare_slots);
bool parting_found(Parting parting);

// The first round in which an engine accepted another number of drafts than the replay.
typedef struct {
    int round;    // of the replay, or NEVER_PARTS
    int accepted; // by the engine; NO_ROUND if its list had ended
} Departure;

Departure round_log_departure(const RoundLog *round_log, const RoundMap *engine, size_t trace);
