// Runs with no model behind them, whose true acceptance and times are known.
#pragma once

#include "analysis/report/results.h"
#include "tests/support/scratch.h"

#include <math.h>

// A decode step takes PLAIN_STEP_US, plus US_PER_DRAFT for each draft token, all times `slowdown`.
enum { PLAIN_STEP_US = 1000, US_PER_DRAFT = 100, PREFILL_US = 5000, MADE_UP_PROMPT = 10 };

// A zero takes the default in brackets. Requests run one at a time.
typedef struct {
    int draft_length;
    double rate;          // the chance that a draft matches if those before it did [0.7]
    int traces, tokens;   // [64], and output tokens of each [60]
    uint64_t seed;        // runs with one seed share their luck, as replays share their text
    const char *padding;  // [padded]
    const char *settings; // more of them, or other values, as a JSON object
    const char *facts;    // as a JSON object
    const char *category; // of the odd traces [prose]; the even ones are "code"
    const char *build, *device, *traces_hash, *model_hash;
    const char *drafts_hash; // [none]
    int repeat;
    int silent_after;  // output tokens after which the drafter offers nothing [never]
    int stall_every;   // every so many decode steps, one takes ten times as long [none]
    double slowdown;   // [1]
    bool with_kernels; // a round has 300 us of lm_head's `product` and 20 us of `norm`
    bool untimed;      // as a scan
} MadeUpRun;

void made_up_record(MadeUpRun run, Record *record);
// Creates the store if need be, and returns the run's id, valid to the end of the test.
const char *store_made_up(const char *folder, MadeUpRun run);
#define STORE_RUN(folder, ...) store_made_up(folder, (MadeUpRun){__VA_ARGS__})

// Loaded and finished.
Results load_results(const char *store);

// Fails on NaN, and so on a figure that is absent.
#define assert_close(got, want, tolerance)                                                         \
    cr_assert(fabs((got) - (want)) <= (tolerance), "%s is %.9g, not %.9g", #got, (double)(got),    \
              (double)(want))
#define assert_figure(row, name, want, tolerance)                                                  \
    assert_close(json_real_or(row, name, NAN), want, tolerance)
