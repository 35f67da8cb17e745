#include "tests/support/experiments.h"

#include "base/random.h"
#include "base/text.h"

#include <glob.h>

enum { TINY_TRACES = 6, TINY_TOKENS = 16, TINY_ALPHABET = 3 };

static const char *write_ini(const char *name, const char *model, const char *traces,
                             const char *rest) {
    char *model_path = keep_until_exit(realpath(model, NULL));
    cr_assert_not_null(model_path, "%s is missing", model);
    return scratch_write(
        name, keep_until_exit(string_format("[experiment]\nmodel = %s\ntraces = %s\noutput = %s\n"
                                            "device = cpu\n%s",
                                            model_path, traces, scratch_path("store"), rest)));
}

const char *tiny_experiment(const char *name, const char *rest) {
    Rng rng = {.key = 1};
    Text lines = {0};
    for (int i = 0; i < TINY_TRACES; i++) {
        text_printf(&lines,
                    "{\"id\": \"t%d\", \"category\": \"%s\", \"prompt_token_ids\": [1, 2, 0], "
                    "\"output_token_ids\": [1",
                    i, i % 2 ? "odd" : "even");
        for (int j = 1; j < TINY_TOKENS; j++) {
            text_printf(&lines, ", %d", rng_between(&rng, 0, TINY_ALPHABET - 1));
        }
        text_append(&lines, "]}\n");
    }
    scratch_write("tiny.jsonl", keep_until_exit(text_take(&lines)));
    return write_ini(name, TINY_MODEL, "tiny.jsonl",
                     keep_until_exit(string_format("drafter = ngram\n%s", rest)));
}

const char *bundled_experiment(const char *name, const char *rest) {
    char *settings = string_format("max_traces = 2\ntime_kernels = off\n%s", rest);
    return write_ini(name, BUNDLED_MODEL, keep_until_exit(realpath(BUNDLED_TRACES, NULL)),
                     keep_until_exit(settings));
}

const json_t *rows_of(Outcome outcome) {
    static json_t *kept; // reachable, so no leak
    assert_status(outcome, 0);
    json_t *rows = parse_json_lines(outcome.out);
    if (!kept) kept = json_array();
    json_array_append_new(kept, rows);
    return rows;
}

const char *counts_of(const json_t *rows) {
    static const char *const fields[] = {"draft_length", "num_drafts", "num_draft_tokens",
                                         "num_accepted_tokens", "accepted_per_position"};
    json_t *counts = json_array();
    for (size_t i = 0; i < json_array_size(rows); i++) {
        for (size_t f = 0; f < COUNT_OF(fields); f++) {
            json_t *value = json_object_get(json_array_get(rows, i), fields[f]);
            cr_assert_not_null(value, "row %zu has no %s", i, fields[f]);
            json_array_append(counts, value);
        }
    }
    char *text = keep_until_exit(json_dumps(counts, JSON_COMPACT));
    json_decref(counts);
    return text;
}

size_t stored_run_count(const char *store) {
    char *pattern = string_format("%s/runs/*.h5", store);
    glob_t found = {0};
    size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    free(pattern);
    return count;
}

const char *assignment(const char *name, const char *value) {
    return keep_until_exit(string_format("%s=%s", name, value));
}
