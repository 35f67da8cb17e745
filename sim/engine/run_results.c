#include "sim/engine/run_results.h"

#include "base/text.h"
#include "sim/engine/job.h"

#include <math.h>

void ledger_open(Ledger *ledger, const Job *job, const Workload *workload, Record *record) {
    *ledger = (Ledger){.job = job,
                       .record = record,
                       .traces = NEW(TraceRow, workload->count),
                       .outputs = NEW(int32_t *, workload->count),
                       .count = workload->count};
    ledger->steps = record_add_table(record, &step_schema);
    ledger->rounds = record_add_table(record, &round_schema);
    if (job->engine.keep_drafts) ledger->drafts = record_add_table(record, &draft_schema);
    for (size_t i = 0; i < workload->count; i++) {
        const Request *request = &workload->items[i];
        TraceRow *row = &ledger->traces[request->index];
        *row = job_trace_row(job, &job->traces->items[request->trace]);
        row->prompt_tokens = request->prompt_length;
        row->output_tokens = 0;
    }
}

static void add_drafts(Ledger *ledger, const RoundRequest *request, const DraftSite *sites) {
    for (int i = 0; i < request->drafted; i++) {
        DraftSite site = sites ? sites[i] : (DraftSite){-1, -1, -1};
        DraftRow row = {(int32_t)ledger->rounds->rows, request->drafts[i], site.position, site.slot,
                        site.visible};
        table_append(ledger->drafts, &draft_schema, &row);
    }
}

// An end-of-text token may have cut the accepted drafts short since the device judged them.
static int count_lenient(const RoundRequest *request) {
    int count = 0;
    for (int i = 0; i < request->accepted; i++) count += (request->lenient >> i & 1) != 0;
    return count;
}

void ledger_add_rounds(Ledger *ledger, const Speculator *speculator, const int *requests,
                       int count) {
    for (int i = 0; i < count; i++) {
        const RoundRequest *request = &speculator->exchange->requests[i];
        RoundRow row = {.trace = requests[i],
                        .step = (int32_t)ledger->steps->rows,
                        .position = request->position,
                        .drafted = request->drafted,
                        .accepted = request->accepted,
                        .lenient = count_lenient(request)};
        if (ledger->drafts) {
            add_drafts(ledger, request,
                       speculator->sites ? speculator->sites + i * MAX_DRAFT_LENGTH : NULL);
        }
        table_append(ledger->rounds, &round_schema, &row);
        trace_row_add_round(&ledger->traces[row.trace], &row);
    }
}

void ledger_add_step(Ledger *ledger, const StepRow *step) {
    StepRow row = *step;
    if (uses_saved_states(&ledger->job->engine)) {
        row.draft_us = row.verify_us = row.accept_us = row.catch_up_us = NAN;
        row.host_wait_us = row.total_us = row.start_s = NAN;
        row.floor_bytes = row.prefill_flops = row.experts_touched = NAN;
    }
    table_append(ledger->steps, &step_schema, &row);
}

void ledger_add_result(Ledger *ledger, int request, const Sequence *sequence) {
    TraceRow *row = &ledger->traces[request];
    row->output_tokens = sequence->position + 1 - sequence->prompt_length;
    trace_row_set_fit(row, &sequence->fit);
    if (ledger->job->engine.mode != MODE_LIVE) {
        row->output_tokens += sequence->tokens_taken_back; // a live run has written over those
        return;
    }
    ledger->outputs[request] =
        duplicate(sequence->text + sequence->prompt_length, row->output_tokens * sizeof(int32_t));
}

static void add_trace(Ledger *ledger, Table *traces, size_t index) {
    const EngineOptions *engine = &ledger->job->engine;
    TraceRow row = ledger->traces[index];
    if (engine->steady_steps || uses_saved_states(engine)) {
        row.arrival_s = row.first_token_s = row.finish_s = NAN;
    }
    size_t copy = index / ledger->job->traces->count;
    char *id = copy ? string_format("%s#%zu", row.id, copy + 1) : string_copy(row.id);
    row.id = id;
    table_append(traces, &trace_schema, &row);
    free(id);
}

void ledger_close(Ledger *ledger) {
    if (!ledger->record) return;
    Record *record = ledger->record;
    bool live = ledger->job->engine.mode == MODE_LIVE;
    Table *traces = record_add_table(record, &trace_schema);
    Table *tokens = live ? record_add_table(record, &token_schema) : NULL;
    for (size_t i = 0; i < ledger->count; i++) {
        add_trace(ledger, traces, i);
        for (int t = 0; live && t < ledger->traces[i].output_tokens; t++) {
            table_append(tokens, &token_schema, &(TokenRow){(int32_t)i, ledger->outputs[i][t]});
        }
        free(ledger->outputs[i]);
    }
    json_put_int(record->facts, "steps_short_of_pages", ledger->steps_short_of_pages);
    json_put_int(record->facts, "steps_short_of_traces", ledger->steps_short_of_traces);
    free(ledger->outputs);
    free(ledger->traces);
    *ledger = (Ledger){0};
}
