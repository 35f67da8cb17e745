#include "tests/support/made_up_runs.h"

#include "base/hash.h"
#include "base/random.h"
#include "base/text.h"
#include "sim/engine/tables.h"

static void add_members(json_t *object, const char *text) {
    if (!text) return;
    json_t *members = json_loads(text, 0, NULL);
    cr_assert_not_null(members, "not JSON: %s", text);
    json_object_update_new(object, members);
}

static const char *text_or(const char *text, const char *fallback) {
    return text ? text : fallback;
}

static void describe(const MadeUpRun *run, Record *record) {
    json_object_update_new(record->settings,
                           json_pack("{ss ss ss si ss ss si si}", "model", "model", "traces",
                                     "traces.jsonl", "mode", run->untimed ? "scan" : "replay",
                                     "draft_length", run->draft_length, "padding",
                                     text_or(run->padding, "padded"), "acceptance", "exact",
                                     "batch_size", 1, "seed", 0));
    add_members(record->settings, run->settings);
    add_members(record->facts, run->facts);
    json_put_text(record->provenance, "device", text_or(run->device, "Made-up card"));
    json_put_text(record->provenance, "model_hash", text_or(run->model_hash, "aaaa"));
    json_put_text(record->provenance, "traces_hash", text_or(run->traces_hash, "bbbb"));
    if (run->drafts_hash) json_put_text(record->provenance, "drafts_hash", run->drafts_hash);

    const char *build = text_or(run->build, "first");
    char *settings = json_dumps(record->settings, JSON_SORT_KEYS);
    char *point = string_format("%s %s %s%s", settings, text_or(run->model_hash, ""),
                                text_or(run->traces_hash, ""), text_or(run->drafts_hash, ""));
    char *whole = string_format("%s %s %s %d", point, build, text_or(run->device, ""), run->repeat);
    json_put_text(record->identity, "id", digest_of(whole, strlen(whole)).hex);
    json_put_text(record->identity, "pairing_key", digest_of(point, strlen(point)).hex);
    json_put_text(record->identity, "kind", json_text_or(record->settings, "mode", ""));
    json_put_text(record->identity, "build", build);
    json_put_int(record->identity, "repeat", run->repeat);
    json_put_text(record->identity, "unused_settings",
                  run->draft_length ? "" : "padding acceptance");
    free(whole);
    free(point);
    free(settings);
}

typedef struct {
    Table *traces, *rounds, *steps;
    double clock_s;
} Tables;

static void add_step(const MadeUpRun *run, Tables *tables, StepRow step) {
    if (run->untimed) return;
    step.requests = 1;
    step.total_us *= run->slowdown;
    if (run->stall_every && tables->steps->rows % (size_t)run->stall_every == 0)
        step.total_us *= 10;
    step.verify_us = 0.8 * step.total_us;
    step.start_s = tables->clock_s;
    tables->clock_s += 1e-6 * step.total_us;
    table_append(tables->steps, &step_schema, &step);
}

static void add_trace(const MadeUpRun *run, int index, Tables *tables) {
    char *id = string_format("trace-%d", index);
    TraceRow trace = {.id = id,
                      .category = index % 2 ? text_or(run->category, "prose") : "code",
                      .prompt_tokens = MADE_UP_PROMPT,
                      .output_tokens = run->tokens,
                      .temperature = 0.7,
                      .arrival_s = tables->clock_s};
    add_step(run, tables, (StepRow){.kind = "prefill", .tokens = 1, .total_us = PREFILL_US});
    trace.first_token_s = tables->clock_s;
    uint64_t luck = random_key(run->seed, (uint64_t)index);
    int last = MADE_UP_PROMPT + run->tokens - 1, length = run->draft_length;
    for (int n = MADE_UP_PROMPT, a = 0; n < last; n += a + 1) {
        if (run->silent_after && n - MADE_UP_PROMPT >= run->silent_after) length = 0;
        for (a = 0; a < length && n + a < last; a++) {
            if (random_uniform(random_key(luck, (uint64_t)n + a)) >= run->rate) break;
        }
        RoundRow round = {.trace = index,
                          .step = run->untimed ? -1 : (int32_t)tables->steps->rows,
                          .position = n,
                          .drafted = length,
                          .accepted = a};
        table_append(tables->rounds, &round_schema, &round);
        add_step(run, tables,
                 (StepRow){.kind = "decode",
                           .context_tokens = n,
                           .tokens = min_int(a + 1, last - n),
                           .rows = 2 * (length + 1),
                           .padding_rows = length - a,
                           .floor_bytes = 1e6,
                           .total_us = PLAIN_STEP_US + US_PER_DRAFT * length});
    }
    trace.finish_s = tables->clock_s;
    table_append(tables->traces, &trace_schema, &trace);
    free(id);
}

static void add_kernels(Record *record) {
    static const KernelRow rows[] = {
        {.phase = "draft", .operation = "norm", .kernel = "norm", .total_us = 200},
        {.phase = "draft", .operation = "lm_head", .kernel = "product", .total_us = 2000},
        {.phase = "verify", .operation = "lm_head", .kernel = "product", .total_us = 1000},
        {.phase = "prefill", .operation = "lm_head", .kernel = "product", .total_us = 9000}};
    Table *table = record_add_table(record, &kernel_schema);
    for (size_t i = 0; i < COUNT_OF(rows); i++) table_append(table, &kernel_schema, &rows[i]);
    json_put_int(record->facts, "kernel_pass_rounds", 10);
}

void made_up_record(MadeUpRun run, Record *record) {
    if (run.rate == 0) run.rate = 0.7;
    if (run.traces == 0) run.traces = 64;
    if (run.tokens == 0) run.tokens = 60;
    if (run.slowdown == 0) run.slowdown = 1;
    record_init(record);
    describe(&run, record);
    Tables tables = {.traces = record_add_table(record, &trace_schema)};
    tables.rounds = record_add_table(record, &round_schema);
    tables.steps = record_add_table(record, &step_schema);
    for (int i = 0; i < run.traces; i++) add_trace(&run, i, &tables);
    if (run.with_kernels) add_kernels(record);
}

const char *store_made_up(const char *folder, MadeUpRun run) {
    Record record;
    made_up_record(run, &record);
    Error err = {0};
    assert_ok(store_create(folder, &err), err);
    assert_ok(store_write(folder, &record, &err), err);
    char *id = keep_until_exit(string_copy(json_text_or(record.identity, "id", "")));
    record_free(&record);
    return id;
}

Results load_results(const char *store) {
    Results results = {0};
    Error err = {0};
    assert_ok(results_load(&results, store, (BuildChoice){0}, &err), err);
    results_finish(&results);
    return results;
}
