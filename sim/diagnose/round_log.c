#include "sim/diagnose/round_log.h"

#include "base/text.h"
#include "sim/engine/job.h"
#include "sim/spec/faults.h"

#include <string.h>

bool job_depends_on_batch(const Job *job) {
    return has_fault(job->spec.faults, FAULT_FILLER_WRITES) ||
           job->spec.speculate_below_batch > 0 || job->spec.by_batch.count ||
           mixes_steps(&job->engine) || shares_prefixes(&job->engine);
}

static void read_text(RoundLog *round_log, const Trace *trace, const Record *record, size_t index,
                      const int32_t **generated) {
    int output = table_ints(record_table(record, "traces"), "output_tokens")[index];
    *round_log = (RoundLog){.id = string_copy(trace->id),
                            .tokens = NEW(int32_t, trace->prompt_length + output),
                            .prompt_length = trace->prompt_length,
                            .length = trace->prompt_length + output};
    int recorded = *generated ? round_log->prompt_length : round_log->length;
    memcpy(round_log->tokens, trace->tokens, recorded * sizeof(int32_t));
    if (!*generated) return;
    memcpy(round_log->tokens + recorded, *generated, output * sizeof(int32_t));
    *generated += output;
}

static DraftRow draft_at(const Table *drafts, size_t row) {
    return (DraftRow){.token = table_ints(drafts, "token")[row],
                      .position = table_ints(drafts, "position")[row],
                      .slot = table_ints(drafts, "slot")[row],
                      .visible = table_ints(drafts, "visible")[row]};
}

static void read_rounds(RoundLog *round_logs, const Record *record) {
    const Table *rounds = record_table(record, "rounds"), *drafts = record_table(record, "drafts");
    size_t next_draft = 0;
    for (size_t row = 0; row < rounds->rows; row++) {
        LoggedRound round = {.position = table_ints(rounds, "position")[row],
                             .drafted = table_ints(rounds, "drafted")[row],
                             .accepted = table_ints(rounds, "accepted")[row]};
        for (int i = 0; i < round.drafted; i++) round.drafts[i] = draft_at(drafts, next_draft++);
        RoundLog *round_log = &round_logs[table_ints(rounds, "trace")[row]];
        round_log->rounds =
            grow(round_log->rounds, &round_log->capacity, round_log->count + 1, sizeof round);
        round_log->rounds[round_log->count++] = round;
    }
}

static bool check_job(const Job *job, Error *err) {
    if (job->engine.steady_steps) {
        return error_input(err, "steady_steps recycles the text, so no round belongs to a trace");
    }
    for (size_t i = 0; i < job->traces->count; i++) {
        const Trace *trace = &job->traces->items[i];
        if (trace->tokens) continue;
        return error_input(err, "%s:%zu: the trace has lengths but no tokens", job->traces->path,
                           trace->line);
    }
    return true;
}

bool round_logs_run(const Job *job, size_t first, size_t count, RoundLog *round_logs, Error *err) {
    TraceSet some = {
        .path = job->traces->path, .items = job->traces->items + first, .count = count};
    Job brief = *job;
    brief.traces = &some;
    brief.engine.keep_drafts = true;
    brief.engine.time_kernels = false;
    // A scan keeps no drafts, and a replay has the same rounds.
    if (brief.engine.mode == MODE_SCAN) brief.engine.mode = MODE_REPLAY;
    const char *conflict = job_conflict(&job->target->options, &brief.engine, &brief.spec);
    if (conflict) return error_input(err, "%s", conflict);

    Record record;
    record_init(&record);
    bool ok = check_job(&brief, err) && engine_run(&brief, &record, err);
    const int32_t *generated = table_ints(record_table(&record, "tokens"), "token");
    for (size_t i = 0; ok && i < count; i++) {
        read_text(&round_logs[i], &some.items[i], &record, i, &generated);
    }
    if (ok) read_rounds(round_logs, &record);
    record_free(&record);
    return ok;
}

void round_log_free(RoundLog *round_log) {
    free(round_log->id);
    free(round_log->tokens);
    free(round_log->rounds);
    *round_log = (RoundLog){0};
}

int round_log_emitted(const RoundLog *round_log, const LoggedRound *round) {
    return min_int(round->accepted + 1, round_log->length - 1 - round->position);
}

bool draft_rows_differ(const DraftRow *a, const DraftRow *b, bool compare_slots) {
    if (a->position < 0 || b->position < 0) return false; // a drafter with no rows
    return a->position != b->position || a->visible != b->visible ||
           (compare_slots && a->slot != b->slot);
}

static bool outcomes_differ(const RoundLog *a, const RoundLog *b, size_t index) {
    const LoggedRound *left = &a->rounds[index], *right = &b->rounds[index];
    int emitted = round_log_emitted(a, left);
    return left->accepted != right->accepted || emitted != round_log_emitted(b, right) ||
           memcmp(a->tokens + left->position, b->tokens + right->position,
                  (emitted + 1) * sizeof(int32_t)) != 0;
}

Parting round_logs_part(const RoundLog *a, const RoundLog *b, bool compare_slots) {
    Parting parting = {{NEVER_PARTS, NEVER_PARTS, NEVER_PARTS}};
    for (size_t index = 0; index < a->count && index < b->count; index++) {
        const LoggedRound *left = &a->rounds[index], *right = &b->rounds[index];
        bool differs[PART_KINDS] = {[PART_DRAFTS] = left->drafted != right->drafted,
                                    [PART_OUTCOME] = outcomes_differ(a, b, index)};
        for (int i = 0; i < min_int(left->drafted, right->drafted); i++) {
            const DraftRow *mine = &left->drafts[i], *other = &right->drafts[i];
            differs[PART_ROWS] |= draft_rows_differ(mine, other, compare_slots);
            differs[PART_DRAFTS] |= mine->token != other->token;
        }
        for (PartKind kind = 0; kind < PART_KINDS; kind++) {
            if (differs[kind] && parting.rounds[kind] == NEVER_PARTS) {
                parting.rounds[kind] = (int)index;
            }
        }
        if (differs[PART_OUTCOME]) break;
    }
    return parting;
}

bool parting_found(Parting parting) {
    for (PartKind kind = 0; kind < PART_KINDS; kind++) {
        if (parting.rounds[kind] != NEVER_PARTS) return true;
    }
    return false;
}

Departure round_log_departure(const RoundLog *round_log, const RoundMap *engine, size_t trace) {
    const int8_t *cell = round_map_trace(engine, trace),
                 *end = cell + round_map_tokens(engine, trace);
    for (size_t index = 0; index < round_log->count; index++) {
        const LoggedRound *round = &round_log->rounds[index];
        if (!round->drafted) continue; // engines list no such step
        // They count a trace's last round differently, if at all.
        int room = round_log->length - 2 - round->position;
        if (cell >= end || *cell == NO_ROUND) {
            return (Departure){round->accepted >= room ? NEVER_PARTS : (int)index, NO_ROUND};
        }
        int accepted = (int)*cell;
        if (min_int(accepted, room) != min_int(round->accepted, room)) {
            return (Departure){(int)index, accepted};
        }
        cell += accepted + 1;
    }
    return (Departure){NEVER_PARTS, NO_ROUND};
}
