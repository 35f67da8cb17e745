// Random settings on a tiny model, whose small vocabulary makes drafts match by chance.
// SPECSIM_TEST_SEEDS=N draws more of them.
#include "base/memory.h"
#include "base/random.h"
#include "sim/engine/job.h"
#include "sim/spec/faults.h"
#include "tests/support/draft_folders.h"
#include "tests/support/jobs.h"
#include "tests/support/models.h"

#include <math.h>

enum { VOCABULARY = 4, DEFAULT_SEEDS = 240, ATTENTION_KINDS = ATTENTION_MHA + 1 };
enum { CROWD = 300, LONG_PROMPT = 600, MOST_TOKENS = LONG_PROMPT + 100 };

#define TINY_MODEL                                                                                 \
    "\"vocab_size\": 4, \"hidden_size\": 16, \"num_attention_heads\": 2, \"q_lora_rank\": 8,"      \
    "\"kv_lora_rank\": 16, \"qk_nope_head_dim\": 8, \"qk_rope_head_dim\": 8, \"v_head_dim\": 8,"   \
    "\"intermediate_size\": 16, \"moe_intermediate_size\": 16, \"eos_token_id\": 3"

static Model *folders[ATTENTION_KINDS][DRAFTER_KINDS];

static void choose_folder(Job *job) {
    job->draft_model = folders[job->target->options.attention][job->spec.drafter];
}

#define ONE_OF(rng, ...)                                                                           \
    ((const int[]){__VA_ARGS__}[rng_between(rng, 0, COUNT_OF(((const int[]){__VA_ARGS__})) - 1)])

static bool one_in(Rng *rng, int cases) {
    return rng_between(rng, 1, cases) == 1;
}

static void draw_traces(Rng *rng, Stage *stage) {
    traces_free(&stage->traces);
    int count = one_in(rng, 40) ? CROWD + 5 : rng_between(rng, 1, 11);
    bool arrivals = one_in(rng, 4), sampled = one_in(rng, 2);
    for (int i = 0; i < count; i++) {
        bool plain = count > CROWD || !one_in(rng, 30);
        int prompt = plain ? ONE_OF(rng, 1, 1, 2, 7, 17) : LONG_PROMPT;
        int output = count > CROWD ? 3 : i == 0 ? 20 : ONE_OF(rng, 0, 1, 2, 3, 9, 40);
        int32_t tokens[MOST_TOKENS];
        for (int t = 0; t < prompt + output; t++) tokens[t] = rng_between(rng, 0, VOCABULARY - 1);
        if (i > 0 && one_in(rng, 2)) {
            const Trace *earlier = &stage->traces.items[rng_between(rng, 0, i - 1)];
            int shared = rng_between(rng, 0, min_int(earlier->length, prompt + output));
            memcpy(tokens, earlier->tokens, shared * sizeof *tokens);
        }
        Trace *trace = stage_add_trace(stage, tokens, prompt, prompt + output);
        if (arrivals) trace->arrival_s = rng_uniform(rng) / 100;
        if (sampled && !one_in(rng, 4)) trace->temperature = 0.5 + rng_uniform(rng);
    }
}

// Each proposal follows the text for a while, so that long ones are accepted too.
static const char *write_drafts(Rng *rng, const TraceSet *traces) {
    static const char *path;
    if (!path) path = scratch_path("drafts.jsonl");
    FILE *file = fopen(path, "w");
    cr_assert_not_null(file);
    for (const Trace *trace = traces->items; trace < traces->items + traces->count; trace++) {
        fprintf(file, "{\"id\": \"%s\", \"drafts\": [", trace->id);
        for (int n = trace->prompt_length; n < trace->length; n++) {
            fputs(n > trace->prompt_length ? ", [" : "[", file);
            for (int i = 1, count = ONE_OF(rng, 0, 1, 4, 40); i <= count; i++) {
                bool right = n + i < trace->length && !one_in(rng, 12);
                fprintf(file, "%s%d", i > 1 ? ", " : "", right ? trace->tokens[n + i] : 0);
            }
            fputs("]", file);
        }
        fputs("]}\n", file);
    }
    cr_assert_eq(fclose(file), 0);
    return path;
}

// The settings that decide what is drafted and accepted.
static void draw_rules(Rng *rng, Job *job) {
    SpecOptions *spec = &job->spec;
    job->engine.mode = ONE_OF(rng, MODE_REPLAY, MODE_LIVE);
    job->engine.seed = rng_next(rng);
    job->engine.top_k = ONE_OF(rng, -1, -1, 2);
    job->engine.max_new_tokens = ONE_OF(rng, 0, 0, 1, 12);
    job->engine.stop_at_end_token = one_in(rng, 4);
    job->engine.steady_steps = one_in(rng, 6) ? ONE_OF(rng, 1, 70) : 0;
    job->engine.context = ONE_OF(rng, 0, 1, 30);
    spec->draft_length = ONE_OF(rng, 0, 1, 2, 3, 3, 7, MAX_DRAFT_LENGTH);
    spec->drafter = rng_between(rng, 0, DRAFTER_KINDS - 1);
    choose_folder(job);
    spec->acceptance = one_in(rng, 3) ? ACCEPTANCE_EXACT : rng_between(rng, 0, ACCEPTANCE_SCRIPTED);
    spec->accept_rates = (Rates){2, {0.9, 0.85}};
    spec->padding = one_in(rng, 5) ? PADDING_STALE : PADDING_PADDED;
    spec->draft_confidence = one_in(rng, 4) ? 0.4 : 0;
    spec->faults = one_in(rng, 6) ? 1u << rng_between(rng, 0, FAULT_COUNT - 1) : 0;
}

// Room for the longest request and little more, so that others wait or are preempted.
static int small_cache(Rng *rng, const Job *job) {
    int longest = 0;
    for (const Trace *trace = job->traces->items; trace < job->traces->items + job->traces->count;
         trace++) {
        longest = max_int(longest, trace->length + job->engine.max_new_tokens);
    }
    return round_up(sequence_reach(longest, job->spec.draft_length), job->engine.page_size) +
           ONE_OF(rng, 0, 20);
}

// The settings that must change no count, or only where rounds start.
static void draw_engine(Rng *rng, Job *job, Stage *const *stages) {
    EngineOptions *engine = &job->engine;
    job->target = &stages[rng_between(rng, 0, ATTENTION_KINDS - 1)]->model;
    choose_folder(job);
    if (!engine->steady_steps) engine->batch_size = ONE_OF(rng, 1, 2, 3, 9, CROWD, CROWD);
    engine->page_size = ONE_OF(rng, 1, 3, 16, 256);
    engine->prefill_chunk = ONE_OF(rng, 1, 2, 13, 2048);
    engine->cache_tokens = !engine->steady_steps && one_in(rng, 2) ? small_cache(rng, job) : 0;
    engine->scheduler = ONE_OF(rng, SCHEDULER_SEPARATE, SCHEDULER_MIXED, SCHEDULER_MIXED);
    engine->prefix_cache = one_in(rng, 2);
    engine->query_len = rng_between(rng, QUERY_LEN_VARLEN, QUERY_LEN_SINGLE);
    engine->planner = ONE_OF(rng, PLANNER_QUERY_AWARE, PLANNER_STALE);
    engine->cuda_graph = one_in(rng, 2);
    engine->time_kernels = one_in(rng, 8);
    engine->keep_drafts = one_in(rng, 3);
    engine->request_rate = one_in(rng, 5) ? 1000 : 0;
    if (job->spec.padding != PADDING_STALE) {
        job->spec.padding = ONE_OF(rng, PADDING_PADDED, PADDING_UNPADDED, PADDING_MASKED);
    }
}

static bool is_possible(const Job *job) {
    return !job_conflict(&job->target->options, &job->engine, &job->spec);
}

static int64_t fact_of(const Record *record, const char *name) {
    return json_int_or(record->facts, name, 0);
}

// Each trace's rounds follow one another from its prompt to its end. A request that resumes emits a
// token without a round.
static void check_rounds(const Job *job, const Record *record, int seed) {
    const int32_t *prompts = ints_in(record, "traces", "prompt_tokens");
    const int32_t *outputs = ints_in(record, "traces", "output_tokens");
    int64_t preemptions = fact_of(record, "preemptions");
    int *emitted = NEW(int, rows_in(record, "traces"));
    for (size_t i = 0; i < rows_in(record, "rounds"); i++) {
        int trace = ints_in(record, "rounds", "trace")[i];
        int drafted = ints_in(record, "rounds", "drafted")[i];
        int accepted = ints_in(record, "rounds", "accepted")[i];
        cr_assert(ints_in(record, "rounds", "lenient")[i] <= accepted && accepted <= drafted &&
                      drafted <= job->spec.draft_length,
                  "seed %d", seed);
        if (job->engine.steady_steps) continue;
        int resumed = ints_in(record, "rounds", "position")[i] - prompts[trace] - emitted[trace];
        cr_assert(resumed >= 0 && (preemptions -= resumed) >= 0, "seed %d", seed);
        emitted[trace] += resumed;
        cr_assert_lt(emitted[trace] + accepted, outputs[trace], "seed %d", seed);
        emitted[trace] += accepted + 1;
    }
    for (size_t i = 0; !job->engine.steady_steps && i < rows_in(record, "traces"); i++) {
        preemptions -= max_int(outputs[i] - emitted[i] - 1, 0);
        cr_assert_geq(preemptions, 0, "seed %d", seed);
    }
    free(emitted);
}

static void check_steps(const Job *job, const Record *record, int seed) {
    for (size_t i = 0; i < rows_in(record, "steps"); i++) {
        int fillers = ints_in(record, "steps", "filler_rows")[i];
        int wasted = fillers + ints_in(record, "steps", "padding_rows")[i];
        cr_assert(fillers >= 0 && wasted < ints_in(record, "steps", "rows")[i], "seed %d", seed);
        cr_assert(job->engine.cuda_graph || fillers == 0, "seed %d", seed);
    }
    if (job->engine.steady_steps) {
        cr_assert_eq(rows_in(record, "rounds"),
                     (size_t)job->engine.steady_steps * job->engine.batch_size, "seed %d", seed);
    } else {
        cr_assert_eq(sum_in(record, "steps", "tokens"), sum_in(record, "traces", "output_tokens"),
                     "seed %d", seed);
    }
}

static void run_checked(const Job *job, Record *record, int seed) {
    Error err = {0};
    cr_assert(job_fill_record(job, record, &err), "seed %d: %s", seed, err.message);
    check_rounds(job, record, seed);
    if (job->engine.mode != MODE_SCAN) check_steps(job, record, seed);
}

// How often the seeds reached each path, so that none goes untested unnoticed.
static struct { int preempted, shared, cut; } reached;

// Rounds that start at one token agree, as far as both have drafts.
static void check_common_starts(const Record *expected, const Record *record, int seed) {
    int *rows = NEW(int, rows_in(expected, "traces") * MOST_TOKENS);
    for (int i = 0; i < (int)rows_in(expected, "rounds"); i++) {
        rows[ints_in(expected, "rounds", "trace")[i] * MOST_TOKENS +
             ints_in(expected, "rounds", "position")[i]] = i + 1;
    }
    for (size_t i = 0; i < rows_in(record, "rounds"); i++) {
        int row = rows[ints_in(record, "rounds", "trace")[i] * MOST_TOKENS +
                       ints_in(record, "rounds", "position")[i]] -
                  1;
        if (row < 0) continue;
        int drafted = ints_in(record, "rounds", "drafted")[i];
        cr_assert_leq(drafted, ints_in(expected, "rounds", "drafted")[row], "seed %d", seed);
        cr_assert_eq(ints_in(record, "rounds", "accepted")[i],
                     min_int(ints_in(expected, "rounds", "accepted")[row], drafted), "seed %d",
                     seed);
        reached.cut += drafted < ints_in(expected, "rounds", "drafted")[row];
    }
    free(rows);
}

static bool moves_rounds(const Job *job, const Record *record) {
    const EngineOptions *engine = &job->engine;
    int requests = min_int(engine->batch_size, (int)job->traces->count);
    return mixes_steps(engine) && engine->mode != MODE_SCAN &&
           (fact_of(record, "preemptions") ||
            engine->prefill_chunk < requests * (job->spec.draft_length + 2));
}

static bool is_invariant(const Job *job, const Record *record) {
    const SpecOptions *spec = &job->spec;
    bool moves = moves_rounds(job, record);
    // A bug's wrong entries depend on who wrote them, and when.
    if (moves || fact_of(record, "prefix_hit_tokens")) {
        if (spec->faults || spec->padding == PADDING_STALE) return false;
    }
    // Only the exact rule writes one text wherever the rounds start.
    if (moves && job->engine.mode == MODE_LIVE && spec->acceptance != ACCEPTANCE_EXACT)
        return false;
    // These two faults depend on the batch and on the pages.
    return !has_fault(spec->faults, FAULT_FILLER_WRITES) &&
           !has_fault(spec->faults, FAULT_OLD_PAGE);
}

static void check_same(const Job *job, const Record *expected, const char *what, int seed) {
    Record record;
    run_checked(job, &record, seed);
    if (is_invariant(job, &record) && rows_in(expected, "rounds")) {
        if (moves_rounds(job, &record)) {
            check_common_starts(expected, &record, seed);
        } else {
            cr_assert(same_rounds(expected, &record), "seed %d: %s changes the rounds", seed, what);
        }
        reached.preempted += fact_of(&record, "preemptions") > 0;
        reached.shared += fact_of(&record, "prefix_hit_tokens") > 0;
        double gap = sum_in(&record, "traces", "logprob") - sum_in(expected, "traces", "logprob");
        bool drafter_only = job->engine.states && job->engine.mode == MODE_REPLAY;
        cr_assert(drafter_only || fabs(gap) < 1e-2, "seed %d: %s moves the fit", seed, what);
    }
    record_free(&record);
}

// A scan, and a replay of the drafter alone on the states that it saved.
static void check_shortcuts(Job job, const Record *expected, int seed) {
    static const char *states;
    if (job.engine.mode != MODE_REPLAY || job.engine.steady_steps) return;
    if (!states) states = scratch_path("states");
    job.engine.states = states;
    job.engine.request_rate = 0;
    job.engine.mode = MODE_SCAN;
    if (!is_possible(&job)) return;
    check_same(&job, expected, "a scan", seed);
    job.engine.mode = MODE_REPLAY;
    if (is_possible(&job)) check_same(&job, expected, "a replay on saved states", seed);
}

static void check_seed(Stage *const *stages, int seed) {
    Rng rng = {.key = (uint64_t)seed};
    draw_traces(&rng, stages[0]);
    Job plain = stages[0]->job, varied;
    plain.engine.batch_size = 5;
    plain.spec.drafts = write_drafts(&rng, plain.traces);
    do {
        draw_rules(&rng, &plain);
    } while (!is_possible(&plain));
    do {
        varied = plain;
        draw_engine(&rng, &varied, stages);
    } while (!is_possible(&varied));
    Record expected;
    run_checked(&plain, &expected, seed);
    check_same(&varied, &expected, "the engine's setting", seed);
    check_shortcuts(varied, &expected, seed);
    record_free(&expected);
}

TestOnBothBackEnds(combinations, engine_settings_and_shortcuts_change_no_round) {
    const char *model = scratch_model(TINY_MODEL, (GeneratedModel){.type = DTYPE_FP32});
    Stage *stages[ATTENTION_KINDS];
    for (int i = 0; i < ATTENTION_KINDS; i++) {
        stages[i] = stage_open(kind, model, (ModelOptions){.attention = i});
        for (DrafterKind drafter = 0; drafter < DRAFTER_KINDS; drafter++)
            folders[i][drafter] = draft_folder_for(&stages[i]->model, drafter);
    }
    const char *wanted = getenv("SPECSIM_TEST_SEEDS");
    long seeds = wanted ? strtol(wanted, NULL, 10) : DEFAULT_SEEDS;
    for (int seed = 0; seed < seeds; seed++) check_seed(stages, seed);
    cr_assert(seeds < DEFAULT_SEEDS || (reached.preempted && reached.shared && reached.cut));
}
