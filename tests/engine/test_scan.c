#include "base/text.h"
#include "sim/spec/faults.h"
#include "tests/support/jobs.h"

#include <glob.h>
#include <math.h>
#include <stdio.h>

static void assert_scan_equals_replays(Job job, int longest) {
    Job scanned = job;
    scanned.engine.mode = MODE_SCAN;
    scanned.engine.prefill_chunk = 50; // so that traces straddle chunks
    scanned.spec.draft_length = longest;
    Scan *scan = NULL;
    Error err = {0};
    assert_ok(scan_run(&scanned, &scan, &err), err);
    for (job.spec.draft_length = longest; job.spec.draft_length > 0; job.spec.draft_length -= 4) {
        Record counted;
        record_init(&counted);
        scan_count(scan, job.spec.draft_length, &counted);
        const Record *replayed = job_record(&job);
        cr_assert(same_rounds(&counted, replayed), "K = %d", job.spec.draft_length);
        cr_assert(fabs(sum_in(&counted, "traces", "excess_surprise") -
                       sum_in(replayed, "traces", "excess_surprise")) < 0.02);
        record_free(&counted);
    }
    scan_free(scan);
}

TestOnBothBackEnds(scan, one_serves_every_draft_length) {
    Job job = stage_bundled(kind, 4, 40)->job;
    assert_scan_equals_replays(job, 9);
    job.spec.drafter = DRAFTER_NGRAM;
    assert_scan_equals_replays(job, 5);
}

TestOnBothBackEnds(scan, equals_replay_with_a_second_model) {
    Stage *stage = stage_bundled(kind, 3, 24);
    Job job = stage->job;
    job.spec.drafter = DRAFTER_DRAFT_MODEL;
    job.draft_model = &stage->model;
    assert_scan_equals_replays(job, 4);
}

Test(scan, shows_the_faults_that_have_no_history) {
    Job job = stage_bundled(DEVICE_CPU, 2, 32)->job;
    job.spec.faults = 1u << FAULT_TARGET_STATE_BEFORE_NORM | 1u << FAULT_DRAFT_STATE_BEFORE_NORM |
                      1u << FAULT_NO_YARN_SCALE;
    assert_scan_equals_replays(job, 4);
    job.engine.mode = MODE_SCAN;
    job.spec.faults = 1u << FAULT_OLD_PAGE;
    assert_contains(job_refusal(&job), "use mode = replay");
}

Test(scan, many_short_traces_go_round_the_ring_of_pages) {
    Stage *stage = stage_bundled(DEVICE_CPU, 1, 0);
    const int32_t *text = stage->traces.items[0].tokens;
    for (int i = 0; i < 90; i++) stage_add_trace(stage, text + i % 40, 1, 1 + i % 4);
    assert_scan_equals_replays(stage->job, 2);
}

// From position 0 one draft matches, but stopping short leads to a position where all three do.
Test(scan, the_oracle_may_stop_short) {
    Stage *stage = stage_open(DEVICE_CPU, BUNDLED_MODEL, (ModelOptions){0});
    stage_add_trace(stage, (int32_t[]){5, 10, 11, 12, 13, 14, 15}, 1, 7);
    stage->job.engine.mode = MODE_SCAN;
    stage->job.spec.drafter = DRAFTER_RECORDED;
    stage->job.spec.drafts = scratch_write(
        "drafts.jsonl", "{\"id\": \"trace-1\", \"drafts\": [[11], [12, 13, 14], [0], [0], [0]]}");
    const Record *record = job_record(&stage->job);
    cr_assert_eq(acceptance_length_in(record), 1.25);
    cr_assert_eq(json_real_or(record->facts, "oracle_acceptance_length", 0), 2.5);
}

TestOnBothBackEnds(states, saved_ones_stand_in_for_the_target) {
    Stage *stage = stage_bundled(kind, 3, 24);
    Job job = stage->job;
    job.engine.states = scratch_path("states");
    assert_contains(job_refusal(&job), "run mode = scan");
    job.engine.mode = MODE_SCAN;
    DeviceCounters start = device_counters(stage->model.device);
    const Record *first = job_record(&job);
    DeviceCounters between = device_counters(stage->model.device);
    cr_assert(same_rounds(first, job_record(&job)));
    cr_assert_lt(device_counters(stage->model.device).operations - between.operations,
                 between.operations - start.operations);

    job.engine.mode = MODE_REPLAY;
    const Record *alone = job_record(&job);
    cr_assert(same_rounds(first, alone));
    cr_assert(isnan(sum_in(alone, "steps", "total_us")));
    cr_assert_null(stage->model.layers, "the target's layers were loaded");
}

Test(states, damaged_ones_are_refused_by_name) {
    Job job = stage_bundled(DEVICE_CPU, 1, 4)->job;
    job.engine.mode = MODE_SCAN;
    job.engine.states = scratch_path("states");
    job_record(&job);
    glob_t found;
    cr_assert_eq(glob(scratch_path("states/*.fp32.safetensors"), 0, NULL, &found), 0);
    FILE *file = fopen(found.gl_pathv[0], "r+");
    cr_assert(file && fputs("oops", file) >= 0 && fclose(file) == 0);
    Scan *scan = NULL;
    Error err = {0};
    cr_assert_not(scan_run(&job, &scan, &err));
    assert_contains(err.message, found.gl_pathv[0]);
    assert_contains(err.message, "damaged");
    globfree(&found);
}

Test(states, the_first_release_s_still_open) {
    Error err = {0};
    Stage *stage = stage_open(DEVICE_CPU, BUNDLED_MODEL, (ModelOptions){0});
    assert_ok(traces_load(&stage->traces, "tests/data/states-format-1/traces.jsonl", NULL, &err),
              err);
    Job alone = stage->job;
    alone.engine.states = "tests/data/states-format-1";
    const Record *expected = job_record(&stage->job);
    cr_assert_gt(acceptance_length_in(expected), 1);
    cr_assert(same_rounds(expected, job_record(&alone)));
}

TestOnBothBackEnds(states, a_scan_saves_taps_that_its_drafter_does_not_read) {
    Job job = stage_bundled(kind, 2, 12)->job;
    job.engine.mode = MODE_SCAN;
    const Record *expected = job_record(&job);
    job.engine.states = scratch_path("states");
    job.spec.taps = (Numbers){2, {0, 1}};
    cr_assert(same_rounds(expected, job_record(&job)));
    glob_t found;
    cr_assert_eq(glob(scratch_path("states/*.tap[01].fp32.safetensors"), 0, NULL, &found), 0);
    cr_assert_eq(found.gl_pathc, 2);
    globfree(&found);
    job.spec.taps = (Numbers){1, {3}};
    assert_contains(job_refusal(&job), "taps: 3 is not one of the target's, which are 0 to 2");
}
