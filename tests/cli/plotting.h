// What the tests of `plot` share.
#pragma once

#include "analysis/figures/layout.h"
#include "base/file.h"
#include "tests/support/csv.h"
#include "tests/support/made_up_runs.h"
#include "tests/support/program.h"

#define FOLDER "figures"
#define plot(store, ...) run_specsim("plot", store, "-o", scratch_path(FOLDER), __VA_ARGS__)
#define plot_svg(store, ...) plot(store, "--format", "svg", __VA_ARGS__)

static inline const char *figure_path(const char *name, const char *ending) {
    return scratch_path(keep_until_exit(string_format(FOLDER "/%s.%s", name, ending)));
}

static inline const char *figure_text(const char *name, const char *ending) {
    return read_whole(figure_path(name, ending));
}

static inline const json_t *figure_data(const char *name) {
    return parse_csv(figure_text(name, "csv"));
}

// Drafts match at 0.7 with `padded` and at 0.6 with `padded_stale`.
static inline const char *padding_store(void) {
    const char *store = scratch_path("store");
    STORE_RUN(store, .draft_length = 0);
    for (int length = 1; length <= 3; length += 2) {
        STORE_RUN(store, .draft_length = length);
        STORE_RUN(store, .draft_length = length, .padding = "padded_stale", .rate = 0.6);
    }
    return store;
}
