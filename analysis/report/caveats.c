#include "analysis/report/caveats.h"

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
enum { MAX_WARNING_BYTES = 512 };

bool row_has_text(const json_t *row, const char *key, const char *value) {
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

static bool is_lossy(const json_t *row) {
    return follows_rule(row, "typical") || follows_rule(row, "relaxed");
}

static const struct {
    const char *name;
    bool (*applies)(const json_t *row);
    const char *meaning;
} labels[] = {
    {"synthetic", is_synthetic,
     "the weights are random, so only times mean anything; random routing may overstate the "
     "experts touched"},
    {"scripted", is_scripted,
     "acceptance follows a script, not the model; the drafter ran and was timed"},
    {"one-rank", is_one_rank,
     "one tensor-parallel rank's share of heads and experts; communication is left out"},
    {"fewer-layers", has_fewer_layers,
     "only some of the layers ran; any figure at full depth is an estimate"},
    {"length-only", is_length_only, "the traces hold lengths but no text"},
    {"drafter-only", is_drafter_only,
     "the drafter ran alone on saved states, so there are no times, and rejected rows are "
     "approximate"},
    {"recycled", is_recycled,
     "steady_steps repeats a short stretch of joined traces, so acceptance, tokens/s and speed-up "
     "are not the workload's; 'specsim advise' joins these times with a scan's acceptance"},
    {"lossy", is_lossy, "the acceptance rule changes the text's distribution"},
};

const char *label_meaning(const char *label) {
    for (size_t i = 0; i < COUNT_OF(labels); i++) {
        if (string_equals(labels[i].name, label)) return labels[i].meaning;
    }
    return "";
}

bool row_has_label(const json_t *row, const char *label) {
    const json_t *list = json_object_get(row, "labels");
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (string_equals(json_string_value(json_array_get(list, i)), label)) return true;
    }
    return false;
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

static void check_batch(json_t *row) {
    if (is_drafter_only(row)) return; // it has no times
    double wanted = number(row, "batch_size");
    bool unfilled =
        number(row, "max_batch") < wanted || number(row, "mean_batch") < MIN_BATCH_FILL * wanted;
    if (number(row, "steps_short_of_pages") > 0) {
        row_warn(row, "a full cache kept the batch below batch_size, so times are for mean_batch");
    } else if (unfilled && !row_has_arrivals(row)) {
        row_warn(row, "too few traces to keep the batch full, so times are for mean_batch; "
                      "steady_steps times full batches");
    }
}

void caveats_add(json_t *row) {
    json_t *names = json_array();
    for (size_t i = 0; i < COUNT_OF(labels); i++) {
        if (labels[i].applies(row)) json_array_append_new(names, json_string(labels[i].name));
    }
    json_object_set_new(row, "labels", names);
    json_object_set_new(row, "warnings", json_array());
    check_fit(row);
    check_batch(row);
}
