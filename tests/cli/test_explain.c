#include "base/text.h"
#include "tests/support/program.h"
#include "traces/trace.h"

#define STALE_INI "experiments/regressions/padded_stale.ini"
#define explain(...)                                                                               \
    run_specsim("explain", STALE_INI, "--set", "draft_length=5", "--set", "max_traces=2",          \
                __VA_ARGS__)
#define ONE_RUN "--set", "padding=padded"

enum { DRAFT_LENGTH = 5 };

TestSuite(explain, .timeout = 120);

static int number(const json_t *object, const char *key) {
    return (int)json_int_or(object, key, -1);
}

static const json_t *draft(const json_t *round, int index) {
    return json_array_get(json_object_get(round, "drafts"), index);
}

// The A and B rounds in which `what` first differs.
static json_t *first_pair(Outcome outcome, const char *what) {
    assert_status(outcome, 0);
    json_t *rows = parse_json_lines(outcome.out);
    json_t *pair = json_object_get(json_object_get(json_array_get(rows, 0), "first"), what);
    json_incref(pair);
    json_decref(rows);
    return pair;
}

Test(explain, rounds_spell_the_trace) {
    TraceSet traces = {0};
    Error err = {0};
    assert_ok(traces_load(&traces, BUNDLED_TRACES, &(TraceFilter){.max_tokens = 100}, &err), err);
    const Trace *trace = &traces.items[1];
    Outcome outcome = explain(ONE_RUN, "--trace", trace->id, "--json");
    assert_status(outcome, 0);
    json_t *rounds = parse_json_lines(outcome.out), *round = NULL;
    int position = trace->prompt_length;
    size_t index = 0;
    json_array_foreach(rounds, index, round) {
        int start = position, accepted = number(round, "accepted");
        cr_assert_eq(number(round, "position"), start);
        for (int i = 0; i < DRAFT_LENGTH; i++) {
            const json_t *row = draft(round, i);
            cr_assert_eq(json_is_true(json_object_get(row, "accepted")), i < accepted);
            cr_assert_eq(number(row, "position"), start - 1 + i);
            cr_assert_eq(number(row, "length"), start + i);
            if (i < accepted) cr_assert_eq(number(row, "token"), trace->tokens[++position]);
        }
        if (position == trace->length - 1) continue;
        cr_assert_eq(number(json_object_get(round, "target"), "token"), trace->tokens[++position]);
    }
    cr_assert_eq(position, trace->length - 1);
    json_decref(rounds);
    traces_free(&traces);
}

Test(explain, text_marks_decoded_drafts) {
    Outcome outcome = explain(ONE_RUN, "--rows");
    assert_status(outcome, 0);
    assert_contains(outcome.out, "+\"");
    assert_contains(outcome.out, "-\"");
    assert_contains(outcome.out, "position  slot  length");
}

Test(explain, stale_lengths_are_longer_by_the_rejected_rows) {
    json_t *pair =
        first_pair(explain(ONE_RUN, "--against", "fault=padded_stale", "--json"), "rows");
    const json_t *correct = json_array_get(pair, 0), *stale = json_array_get(pair, 1);
    json_t *rounds = parse_json_lines(explain(ONE_RUN, "--json").out);
    const json_t *previous = json_array_get(rounds, number(correct, "round") - 1);
    int rejected = DRAFT_LENGTH - number(previous, "accepted");
    cr_assert_gt(rejected, 0);
    for (int i = 0; i < DRAFT_LENGTH; i++) {
        cr_assert_eq(number(draft(stale, i), "slot"), number(draft(correct, i), "slot"));
        cr_assert_eq(number(draft(stale, i), "length"),
                     number(draft(correct, i), "length") + (i ? rejected : 0));
    }
    json_decref(rounds);
    json_decref(pair);
}

Test(explain, a_sweep_of_two_points_is_two_runs) {
    Outcome same = explain("--set", "padding=padded,unpadded");
    assert_status(same, 0);
    assert_contains(same.out, "B: padding=unpadded");
    assert_contains(same.out, "never part");
    Outcome parted = explain(ONE_RUN, "--set", "fault=none,swapped_eh_proj");
    assert_contains(parted.out, "Round 0 is the first in which the drafts");
    assert_contains(parted.out, "A position  A slot  A length");
}

Test(explain, filler_writes_are_run_in_their_batch) {
    json_t *pair = first_pair(explain(ONE_RUN, "--set", "max_traces=3", "--set", "batch_size=3",
                                      "--against", "fault=filler_writes", "--json"),
                              "drafts");
    cr_assert_eq(json_array_size(pair), 2);
    json_decref(pair);
}

Test(explain, serves_other_drafters_and_modes) {
    static const char *const settings[] = {"drafter=ngram", "mode=live", "mode=scan",
                                           "draft_length=0"};
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        Outcome outcome = explain(ONE_RUN, "--set", settings[i]);
        assert_status(outcome, 0);
        assert_contains(outcome.out, "accepted");
    }
}

Test(explain, refuses_what_it_cannot_show) {
    const struct {
        Outcome outcome;
        const char *message;
    } cases[] = {
        {explain("--json"), "padding has several values"},
        {explain(ONE_RUN, "--trace", "nobody"), "has the id 'nobody'"},
        {explain(ONE_RUN, "--against", "padding=padded"), "the same settings"},
        {explain(ONE_RUN, "--against", "max_traces=1"), "different traces"},
        {explain(ONE_RUN, "--set", "steady_steps=2"), "recycles the text"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_status(cases[i].outcome, 2);
        assert_contains(cases[i].outcome.err, cases[i].message);
    }
}
