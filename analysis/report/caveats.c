#include "analysis/report/caveats.h"

#include "analysis/stats/statistics.h"
#include "base/text.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

// Text that the target sampled scores 0 or less, within a few hundredths over a thousand tokens.
#define MAX_EXCESS_SURPRISE 0.3
// Greedy text scores 1, but for near-ties in bf16.
#define MIN_GREEDY_ARGMAX_SHARE 0.9
// Every batch drains at the end, so some shortfall is normal.
#define MIN_BATCH_FILL 0.75
// Of times. A quiet machine stays well below each.
#define MAX_STALL_SHARE 0.1
#define MAX_CPU_WAIT_SHARE 0.1
#define MAX_REPEAT_RATIO 1.25 // the slowest over the fastest
#define MAX_BENCH_SPREAD 0.5
#define MAX_OVER_BOUND 1.15
#define BEYOND_CACHES_BYTES 2e9
enum { MAX_WARNING_BYTES = 512 };

static bool row_has_text(const json_t *row, const char *key, const char *value) {
    return string_equals(json_text_or(row, key, NULL), value);
}

static double number(const json_t *row, const char *key) {
    return json_real_or(row, key, NAN);
}

static bool is_synthetic(const json_t *row) {
    return row_has_text(row, "weights", "synthetic");
}

// A plain run of a sweep names the sweep's rule, but has no drafts to apply it to.
static bool follows_rule(const json_t *row, const char *rule) {
    return row_has_text(row, "acceptance", rule) && number(row, "draft_length") != 0;
}

static bool is_scripted(const json_t *row) {
    return follows_rule(row, "scripted");
}

static bool is_one_rank(const json_t *row) {
    return number(row, "tensor_parallel") > 1;
}

static bool has_fewer_layers(const json_t *row) {
    return number(row, "layers_run") < number(row, "full_layers");
}

static bool is_length_only(const json_t *row) {
    return number(row, "length_only") > 0;
}

static bool is_drafter_only(const json_t *row) {
    return number(row, "drafter_only") > 0;
}

static bool is_recycled(const json_t *row) {
    return number(row, "steady_steps") > 0 && number(row, "draft_length") > 0 &&
           !is_scripted(row) && !row_has_text(row, "mode", "scan");
}

static bool has_modelled_clock(const json_t *row) {
    return !isnan(number(row, "ttft_mean_ms")) &&
           (json_real_or(row, "clock_scale", 1) != 1 || number(row, "clock_step_us") > 0 ||
            number(row, "clock_draft_us") > 0);
}

static bool is_lossy(const json_t *row) {
    return follows_rule(row, "typical") || follows_rule(row, "relaxed");
}

static bool has_recorded_drafts(const json_t *row) {
    return row_has_text(row, "drafter", "recorded") && number(row, "draft_length") > 0;
}

static bool has_stated_cost(const json_t *row) {
    return has_recorded_drafts(row) && number(row, "round_us") > 0 &&
           (number(row, "draft_cost_us") > 0 || number(row, "draft_token_cost_us") > 0);
}

static bool has_free_drafts(const json_t *row) {
    return has_recorded_drafts(row) && number(row, "round_us") > 0 && !has_stated_cost(row);
}

static bool has_no_target(const json_t *row) {
    return row_has_text(row, "kind", "scan") && row_has_text(row, "model", "none");
}

static const struct {
    const char *name;
    bool (*applies)(const json_t *row);
    const char *words, *meaning;
} labels[] = {
    {"synthetic", is_synthetic, "synthetic weights",
     "the weights are random, so only times mean anything; random routing may overstate the "
     "experts touched"},
    {"scripted", is_scripted, "scripted acceptance",
     "acceptance follows a script, not the model; the drafter ran and was timed"},
    {"one-rank", is_one_rank, "one-rank share, without communication",
     "one tensor-parallel rank's share of heads and experts; communication is left out"},
    {"fewer-layers", has_fewer_layers, "fewer layers than the model has",
     "only some of the layers ran; any figure at full depth is an estimate"},
    {"length-only", is_length_only, "length-only traces", "the traces hold lengths but no text"},
    {"drafter-only", is_drafter_only, "drafter-only replay",
     "the drafter ran alone on saved states, so there are no times, and rejected rows are "
     "approximate"},
    {"recycled", is_recycled, "recycled text",
     "steady_steps repeats a short stretch of joined traces, so acceptance, tokens/s and speed-up "
     "are not the workload's; 'specsim advise' joins these times with a scan's acceptance"},
    {"modelled-clock", has_modelled_clock, "a modelled clock",
     "TTFT, TPOT and the batch follow a clock with another engine's costs; steps' own times and "
     "tokens/s do not"},
    {"lossy", is_lossy, "lossy acceptance rule",
     "the acceptance rule changes the text's distribution"},
    {"free-drafts", has_free_drafts, "drafts that cost no time",
     "the drafts came from a file and cost no time, so rates and speed-up are upper bounds; "
     "draft_cost_us gives them a cost"},
    {"stated-cost", has_stated_cost, "a stated cost of drafting",
     "the drafts came from a file, and their time is the one that the settings state"},
    {"no-target", has_no_target, "no target",
     "no model was given, so nothing checked that the target could have written the traces"},
};

typedef enum { TIME_CPU_BUSY, TIME_GPU_SHARED, TIME_UNSTEADY, TIME_IMPOSSIBLE } TimeFlag;

static const struct {
    const char *name, *words, *warning;
} time_flags[] = {
    [TIME_CPU_BUSY] = {"busy-cpu", "times from a busy machine",
                       "the run had to wait for a processor, so times are too long"},
    [TIME_GPU_SHARED] = {"shared-gpu", "times from a shared GPU",
                         "another process was using the GPU, so times may be too long"},
    [TIME_UNSTEADY] = {"unsteady", "unsteady times",
                       "like steps or repeats took unlike times, as on a busy machine"},
    [TIME_IMPOSSIBLE] = {"impossible", "impossible times",
                         "a speed-up is above the tokens per round, or a step beat the memory's "
                         "bandwidth, so some measurement was disturbed"},
};

const char *caveat_words(const char *name) {
    for (size_t i = 0; i < COUNT_OF(labels); i++) {
        if (string_equals(labels[i].name, name)) return labels[i].words;
    }
    for (size_t i = 0; i < COUNT_OF(time_flags); i++) {
        if (string_equals(time_flags[i].name, name)) return time_flags[i].words;
    }
    return name;
}

const char *label_meaning(const char *label) {
    for (size_t i = 0; i < COUNT_OF(labels); i++) {
        if (string_equals(labels[i].name, label)) return labels[i].meaning;
    }
    return "";
}

static bool row_lists(const json_t *row, const char *key, const char *name) {
    const json_t *list = json_object_get(row, key);
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (string_equals(json_string_value(json_array_get(list, i)), name)) return true;
    }
    return false;
}

bool row_has_label(const json_t *row, const char *label) {
    return row_lists(row, "labels", label);
}

bool row_skips_drafts(const json_t *row) {
    return number(row, "draft_length") > 0 && number(row, "num_drafts") < number(row, "num_rounds");
}

bool row_has_few_traces(const json_t *row) {
    return number(row, "num_drafts") > 0 && number(row, "num_traces") > 1 &&
           number(row, "num_traces") < TRACES_FOR_AN_INTERVAL;
}

bool row_has_arrivals(const json_t *row) {
    return number(row, "has_arrivals") > 0 || number(row, "request_rate") > 0;
}

void row_warn(json_t *row, const char *format, ...) {
    char warning[MAX_WARNING_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(warning, sizeof warning, format, arguments);
    va_end(arguments);
    json_array_append_new(json_object_get(row, "warnings"), json_string(warning));
}

static void check_fit(json_t *row) {
    // A live run writes its own text, and part of a model cannot judge any.
    if (row_has_text(row, "mode", "live") || is_one_rank(row) || has_fewer_layers(row)) return;
    if (number(row, "excess_surprise") > MAX_EXCESS_SURPRISE) {
        row_warn(
            row,
            "the traces do not fit the target: they surprise it by %.1f nats a token more than "
            "its own samples would; if another model or tokenizer wrote them, acceptance here "
            "is not what serving would see",
            number(row, "excess_surprise"));
    }
    if (number(row, "greedy_argmax_share") < MIN_GREEDY_ARGMAX_SHARE) {
        row_warn(
            row,
            "the traces do not fit the target: only %.0f%% of their greedy tokens are its "
            "likeliest; either another model or tokenizer wrote them, or they were sampled and "
            "do not state their temperature",
            100 * number(row, "greedy_argmax_share"));
    }
}

json_t *row_fit_warnings(json_t *row) {
    json_t *alone = json_copy(row), *warnings = json_array();
    json_object_set(alone, "warnings", warnings);
    check_fit(alone);
    json_decref(alone);
    return warnings;
}

static void check_batch(json_t *row) {
    if (is_drafter_only(row)) return; // it has no times
    double wanted = number(row, "batch_size");
    bool unfilled =
        number(row, "max_batch") < wanted || number(row, "mean_batch") < MIN_BATCH_FILL * wanted;
    if (number(row, "steps_short_of_pages") > 0) {
        row_warn(row, "a full cache kept the batch below batch_size, so times are for mean_batch");
    } else if (unfilled &&
               number(row, "steps_short_of_budget") > number(row, "steps_short_of_traces")) {
        row_warn(row, "prefill_chunk kept the batch below batch_size, so times are for mean_batch");
    } else if (unfilled && !row_has_arrivals(row)) {
        row_warn(row, "too few traces to keep the batch full, so times are for mean_batch; "
                      "steady_steps times full batches");
    }
}

static void check_recorded_drafts(json_t *row) {
    if (!has_recorded_drafts(row)) return;
    double offset = number(row, "drafts_offset");
    if (fabs(offset) > 0) {
        row_warn(row,
                 "the drafts look one position too %s: %.0f%% of the lists drafts[i] start with "
                 "output token %s, and %.0f%% with token i + 1, as they should; try %s",
                 offset < 0 ? "early" : "late", 100 * number(row, "drafts_offset_share"),
                 offset < 0 ? "i" : "i + 2", 100 * number(row, "drafts_aligned_share"),
                 offset < 0 ? "dropping each trace's first list, or each list's first token"
                            : "putting one more list first");
    }
    bool confident = number(row, "drafts_have_probabilities") != 0;
    if (!confident && number(row, "draft_confidence") > 0)
        row_warn(row, "draft_confidence had no effect: the drafts have no \"probabilities\"");
    if (!follows_rule(row, "rejection") && !follows_rule(row, "block")) return;
    bool has_q = number(row, "drafts_have_recorded_probabilities") > 0;
    if (row_has_text(row, "mode", "live")
            ? has_q
            : !has_q && number(row, "drafts_have_probabilities") > 0) {
        row_warn(row, "the drafts were taken as certain, which makes this rule the exact one: "
                      "sampling them needs \"recorded_probabilities\" and mode = replay");
    }
}

void caveats_add(json_t *row) {
    json_t *names = json_array();
    for (size_t i = 0; i < COUNT_OF(labels); i++) {
        if (labels[i].applies(row)) json_array_append_new(names, json_string(labels[i].name));
    }
    json_object_set_new(row, "labels", names);
    json_object_set_new(row, "warnings", json_array());
    json_object_set_new(row, "time_flags", json_array());
    check_fit(row);
    check_batch(row);
    check_recorded_drafts(row);
    if (number(row, "duplicate_traces") > 0) {
        row_warn(row,
                 "%.0f of the %.0f traces are duplicates of others, so every interval is too "
                 "narrow and every p-value too small",
                 number(row, "duplicate_traces"), number(row, "num_traces"));
    }
}

static void flag_time(json_t *row, TimeFlag flag) {
    if (row_lists(row, "time_flags", time_flags[flag].name)) return;
    json_array_append_new(json_object_get(row, "time_flags"), json_string(time_flags[flag].name));
    row_warn(row, "%s: %s; measure again, into a new store", time_flags[flag].name,
             time_flags[flag].warning);
}

// A small model fits in the processor's caches, and may rightly beat the bandwidth.
static bool beats_the_floor(const json_t *figures) {
    double bytes = 1e-6 * number(figures, "floor_us") * number(figures, "bandwidth_bytes_per_s");
    return bytes > BEYOND_CACHES_BYTES && number(figures, "floor_ratio") * MAX_OVER_BOUND < 1;
}

void caveats_check_times(json_t *row, const json_t *repeats) {
    const char *time = json_object_get(row, "round_us") ? "round_us" : "median_us";
    if (!json_object_get(row, time)) return;
    double fastest = INFINITY, slowest = 0;
    for (size_t i = 0; i < json_array_size(repeats); i++) {
        const json_t *figures = json_array_get(repeats, i);
        fastest = fmin(fastest, number(figures, time));
        slowest = fmax(slowest, number(figures, time));
        if (number(figures, "cpu_wait_share") > MAX_CPU_WAIT_SHARE) flag_time(row, TIME_CPU_BUSY);
        if (number(figures, "other_gpu_processes") > 0) flag_time(row, TIME_GPU_SHARED);
        if (number(figures, "stall_share") > MAX_STALL_SHARE ||
            number(figures, "spread") > MAX_BENCH_SPREAD)
            flag_time(row, TIME_UNSTEADY);
        if (beats_the_floor(figures)) flag_time(row, TIME_IMPOSSIBLE);
    }
    if (slowest > MAX_REPEAT_RATIO * fastest) flag_time(row, TIME_UNSTEADY);
}

// In proportion to the batch of decode steps; mean_batch counts mixed steps too.
static double decode_batch(const json_t *row) {
    return number(row, "decode_tokens_per_s") * number(row, "round_us") /
           number(row, "tokens_per_round");
}

// A round does all that a plain step does. It can gain only by its tokens, and by a fuller batch.
void caveats_check_speedup(json_t *row, json_t *plain) {
    double fuller = fmax(1, decode_batch(row) / decode_batch(plain));
    if (number(row, "speedup") > MAX_OVER_BOUND * fuller * number(row, "tokens_per_round")) {
        flag_time(row, TIME_IMPOSSIBLE);
        flag_time(plain, TIME_IMPOSSIBLE);
    }
}

void caveats_pass_on(const json_t *from, json_t *to) {
    for (size_t i = 0; i < COUNT_OF(time_flags); i++) {
        if (row_lists(from, "time_flags", time_flags[i].name)) flag_time(to, (TimeFlag)i);
    }
}
