#include "sim/engine/run_results.h"

#include "base/text.h"
#include "sim/engine/job.h"

#include <math.h>

void run_results_open(RunResults *results, const Job *job, const Workload *workload,
                      Record *record) {
    *results = (RunResults){.job = job,
                            .record = record,
                            .traces = NEW(TraceRow, workload->count),
                            .outputs = NEW(int32_t *, workload->count),
                            .count = workload->count};
    results->steps = record_add_table(record, &step_schema);
    results->rounds = record_add_table(record, &round_schema);
    if (job->engine.keep_drafts) results->drafts = record_add_table(record, &draft_schema);
    for (size_t i = 0; i < workload->count; i++) {
        const Request *request = &workload->items[i];
        TraceRow *row = &results->traces[request->index];
        *row = job_trace_row(job, &job->traces->items[request->trace]);
        row->prompt_tokens = request->prompt_length;
        row->output_tokens = 0;
    }
}

static void add_drafts(RunResults *results, const RoundRequest *request, const DraftSite *sites) {
    for (int i = 0; i < request->drafted; i++) {
        DraftSite site = sites ? sites[i] : (DraftSite){-1, -1, -1};
        DraftRow row = {(int32_t)results->rounds->rows, request->drafts[i], site.position,
                        site.slot, site.visible};
        table_append(results->drafts, &draft_schema, &row);
    }
}

// An end-of-text token may have cut the accepted drafts short since the device judged them.
static int count_lenient(const RoundRequest *request) {
    int count = 0;
    for (int i = 0; i < request->accepted; i++) count += (request->lenient >> i & 1) != 0;
    return count;
}

static void add_rounds(RunResults *results, const StepPlan *plan, const StepResult *result) {
    for (int i = 0; i < plan->batch.decode_count; i++) {
        const RoundRequest *request = &result->rounds[i];
        RoundRow row = {.trace = plan->batch.decodes[i]->request,
                        .step = (int32_t)results->steps->rows,
                        .position = request->position,
                        .drafted = request->drafted,
                        .accepted = request->accepted,
                        .lenient = count_lenient(request)};
        if (results->drafts) {
            add_drafts(results, request,
                       result->sites ? result->sites + i * MAX_DRAFT_LENGTH : NULL);
        }
        table_append(results->rounds, &round_schema, &row);
        trace_row_add_round(&results->traces[row.trace], &row);
    }
}

void run_results_add_step(RunResults *results, const StepPlan *plan, const StepResult *result) {
    add_rounds(results, plan, result);
    results->short_steps[plan->shortage]++;
    StepRow row = result->row;
    if (uses_saved_states(&results->job->engine)) {
        row.draft_us = row.verify_us = row.accept_us = row.catch_up_us = NAN;
        row.host_wait_us = row.total_us = row.start_s = NAN;
        row.floor_bytes = row.draft_floor_bytes = row.prefill_flops = row.experts_touched = NAN;
    }
    table_append(results->steps, &step_schema, &row);
}

void run_results_add_request(RunResults *results, const Sequence *sequence) {
    int request = sequence->request;
    TraceRow *row = &results->traces[request];
    row->arrival_s = sequence->arrival_s;
    row->first_token_s = sequence->first_token_s;
    row->finish_s = sequence->finish_s;
    row->output_tokens = sequence->position + 1 - sequence->prompt_length;
    trace_row_set_fit(row, &sequence->fit);
    if (results->job->engine.mode != MODE_LIVE) {
        row->output_tokens += sequence->tokens_taken_back; // a live run has written over those
        return;
    }
    results->outputs[request] =
        duplicate(sequence->text + sequence->prompt_length, row->output_tokens * sizeof(int32_t));
}

void run_results_add_cache(RunResults *results, CacheCounts counts) {
    const EngineOptions *engine = &results->job->engine;
    json_t *facts = results->record->facts;
    if (mixes_steps(engine)) json_put_int(facts, "preemptions", counts.preemptions);
    if (!shares_prefixes(engine)) return;
    json_put_int(facts, "prefix_hit_tokens", counts.hit_tokens);
    json_put_real(facts, "prefix_hit_rate",
                  (double)counts.hit_tokens / fmax((double)counts.prompt_tokens, 1));
}

static void add_trace(RunResults *results, Table *traces, size_t index) {
    const EngineOptions *engine = &results->job->engine;
    TraceRow row = results->traces[index];
    if (engine->steady_steps || uses_saved_states(engine)) {
        row.arrival_s = row.first_token_s = row.finish_s = NAN;
    }
    size_t copy = index / results->job->traces->count;
    char *id = copy ? string_format("%s#%zu", row.id, copy + 1) : string_copy(row.id);
    row.id = id;
    table_append(traces, &trace_schema, &row);
    free(id);
}

void run_results_close(RunResults *results) {
    if (!results->record) return;
    Record *record = results->record;
    bool live = results->job->engine.mode == MODE_LIVE;
    Table *traces = record_add_table(record, &trace_schema);
    Table *tokens = live ? record_add_table(record, &token_schema) : NULL;
    for (size_t i = 0; i < results->count; i++) {
        add_trace(results, traces, i);
        for (int t = 0; live && t < results->traces[i].output_tokens; t++) {
            table_append(tokens, &token_schema, &(TokenRow){(int32_t)i, results->outputs[i][t]});
        }
        free(results->outputs[i]);
    }
    json_put_int(record->facts, "steps_short_of_pages", results->short_steps[SHORT_OF_PAGES]);
    json_put_int(record->facts, "steps_short_of_traces", results->short_steps[SHORT_OF_TRACES]);
    if (mixes_steps(&results->job->engine))
        json_put_int(record->facts, "steps_short_of_budget", results->short_steps[SHORT_OF_BUDGET]);
    free(results->outputs);
    free(results->traces);
    *results = (RunResults){0};
}
