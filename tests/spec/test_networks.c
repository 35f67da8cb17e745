// The drafters that have a folder, on the checkpoints from which vLLM recorded tests/data/vllm.
#include "analysis/stats/statistics.h"
#include "base/file.h"
#include "sim/spec/drafters/folder.h"
#include "sim/spec/faults.h"
#include "tests/support/jobs.h"

static const struct {
    const char *folder;
    DrafterKind kind;
    int draft_length;
} recorded[] = {{"eagle3-llama", DRAFTER_EAGLE3, 4},
                {"eagle3-mla", DRAFTER_EAGLE3, 3},
                {"dflash", DRAFTER_DFLASH, 5},
                {"dspark", DRAFTER_DSPARK, 4}};
enum { EAGLE_LLAMA, EAGLE_MLA, DFLASH, DSPARK, FOLDERS };

static const char *file_of(int index, const char *name) {
    return keep_until_exit(string_format("tests/data/vllm/%s/%s", recorded[index].folder, name));
}

static Job open_job(DeviceKind kind, int index) {
    Error err = {0};
    Stage *stage = stage_open(kind, file_of(index, "model"), (ModelOptions){0});
    assert_ok(traces_load(&stage->traces, file_of(index, "traces.jsonl"),
                          &(TraceFilter){.max_traces = 3}, &err),
              err);
    stage->job.spec.drafter = recorded[index].kind;
    stage->job.spec.draft_length = recorded[index].draft_length;
    stage->job.spec.engine = ENGINE_VLLM;
    stage_add_drafter(stage, file_of(index, "drafter"));
    return stage->job;
}

static void assert_same(const Record *expected, Job job, int index, const char *what) {
    cr_assert(same_rounds(expected, job_record(&job)), "%s: %s changes the rounds",
              recorded[index].folder, what);
}

TestOnBothBackEnds(networks, batches_pages_chunks_padding_and_saved_states_change_no_count) {
    for (int i = 0; i < FOLDERS; i++) {
        Job plain = open_job(kind, i), job = plain;
        const Record *expected = job_record(&plain);
        cr_assert_gt(acceptance_length_in(expected), 2);
        job.engine.batch_size = 1;
        job.engine.page_size = 3;
        job.engine.prefill_chunk = 5;
        job.spec.padding = PADDING_UNPADDED;
        assert_same(expected, job, i, "a small engine");
        job = plain;
        job.engine.cuda_graph = false;
        job.engine.query_len = QUERY_LEN_SINGLE;
        job.engine.keep_drafts = true;
        job.spec.padding = PADDING_MASKED;
        assert_same(expected, job, i, "the prefill path");
        job = plain;
        job.engine.scheduler = SCHEDULER_MIXED;
        job.engine.batch_size = 2;
        job.engine.page_size = 4;
        job.engine.prefix_cache = true;
        assert_same(expected, job, i, "the mixed scheduler");
        job = plain;
        job.engine.states = scratch_path("states");
        assert_contains(job_refusal(&job), "no saved states");
        job.engine.mode = MODE_SCAN;
        job.engine.prefill_chunk = 37;
        assert_same(expected, job, i, "a scan");
        assert_same(expected, job, i, "a scan of saved states");
        job.engine.mode = MODE_REPLAY;
        assert_same(expected, job, i, "a replay on saved states");
    }
}

// Drafts after a wrong one count too, so the scan must follow the drafter's own.
static void assert_confidences_tell_a_replay_s_drafts(Job job) {
    Job scanned = job;
    scanned.engine.mode = MODE_SCAN;
    scanned.engine.prefill_chunk = 37;
    const Record *plain = job_record(&scanned);
    scanned.engine.keep_confidences = true;
    const Record *scan = job_record(&scanned);
    cr_assert(same_rounds(plain, scan));
    int length = job.spec.draft_length;
    size_t matches = rows_in(scan, "matches");
    cr_assert_eq(rows_in(scan, "confidences"), matches * length);
    const double *confidences = reals_in(scan, "confidences", "confidence");
    Sample all = {0};
    for (size_t i = 0; i < matches * length; i++) sample_add(&all, confidences[i]);
    job.spec.draft_confidence = sample_quantile(&all, 0.3) * 1.001;
    sample_free(&all);
    const Record *replay = job_record(&job);
    cr_assert_lt(sum_in(replay, "rounds", "drafted"), rows_in(replay, "rounds") * length);
    for (size_t round = 0; round < rows_in(replay, "rounds"); round++) {
        size_t match = 0;
        while (ints_in(scan, "matches", "trace")[match] !=
                   ints_in(replay, "rounds", "trace")[round] ||
               ints_in(scan, "matches", "position")[match] !=
                   ints_in(replay, "rounds", "position")[round])
            match++;
        int drafted = 0;
        while (drafted < length &&
               confidences[match * length + drafted] >= job.spec.draft_confidence)
            drafted++;
        cr_assert_eq(ints_in(replay, "rounds", "drafted")[round], drafted, "%s, round %zu",
                     drafter_name(job.spec.drafter), round);
    }
}

TestOnBothBackEnds(networks, a_scan_s_confidences_are_a_replay_s) {
    for (int i = 0; i < FOLDERS; i++) assert_confidences_tell_a_replay_s_drafts(open_job(kind, i));
    assert_confidences_tell_a_replay_s_drafts(stage_bundled(kind, 2, 40)->job);
}

static void assert_same_text(const Record *a, const Record *b, int index) {
    size_t count = rows_in(a, "tokens");
    cr_assert_eq(rows_in(b, "tokens"), count);
    cr_assert_arr_eq(ints_in(a, "tokens", "token"), ints_in(b, "tokens", "token"),
                     count * sizeof(int32_t), "%s", recorded[index].folder);
}

TestOnBothBackEnds(networks, live_greedy_text_is_plain_decoding_s) {
    for (int i = 0; i < FOLDERS; i++) {
        Job job = open_job(kind, i);
        job.engine.mode = MODE_LIVE;
        job.engine.temperature = 0;
        job.engine.max_new_tokens = 16;
        Job plain = job;
        plain.spec.draft_length = 0;
        const Record *expected = job_record(&plain);
        assert_same_text(expected, job_record(&job), i);
        job.spec.acceptance = ACCEPTANCE_REJECTION;
        assert_same_text(expected, job_record(&job), i);
    }
}

// Greedy, q is all on the argmax, wherever the vocabulary map sends it.
TestOnBothBackEnds(networks, greedy_sampled_drafts_are_the_likeliest) {
    for (int i = 0; i < FOLDERS; i++) {
        Job job = open_job(kind, i);
        job.engine.mode = MODE_LIVE;
        job.engine.temperature = 0;
        job.engine.max_new_tokens = 8;
        job.engine.keep_drafts = true;
        const Record *expected = job_record(&job);
        job.spec.acceptance = ACCEPTANCE_REJECTION;
        const Record *sampled = job_record(&job);
        cr_assert_eq(rows_in(sampled, "drafts"), rows_in(expected, "drafts"));
        cr_assert_arr_eq(ints_in(sampled, "drafts", "token"), ints_in(expected, "drafts", "token"),
                         rows_in(expected, "drafts") * sizeof(int32_t));
    }
}

TestOnBothBackEnds(networks, nextn_on_the_target_s_own_layer_has_mtp_s_rounds) {
    Stage *stage = stage_bundled(kind, 2, 40);
    const Record *expected = job_record(&stage->job);
    cr_assert_gt(acceptance_length_in(expected), 1.3);
    stage->job.spec.drafter = DRAFTER_NEXTN;
    stage_add_drafter(stage, stage->model.path);
    cr_assert(same_rounds(expected, job_record(&stage->job)));
}

Test(networks, one_scan_gives_each_draft_length_of_a_block_its_own_pass) {
    Job job = open_job(DEVICE_CPU, DFLASH);
    job.engine.mode = MODE_SCAN;
    job.scan_lengths = 1 << 2 | 1 << 4;
    Scan *scan;
    Error err = {0};
    assert_ok(scan_run(&job, &scan, &err), err);
    job.engine.mode = MODE_REPLAY;
    for (job.spec.draft_length = 2; job.spec.draft_length <= 4; job.spec.draft_length += 2) {
        Record counted;
        record_init(&counted);
        scan_count(scan, job.spec.draft_length, &counted);
        assert_same(&counted, job, DFLASH, "a replay");
        record_free(&counted);
    }
    scan_free(scan);
}

TestOnBothBackEnds(networks, dspark_s_confidence_head_ends_proposals_where_vllm_s_is_low) {
    const double least = 0.4;
    Job job = open_job(kind, DSPARK);
    job.spec.draft_confidence = least;
    const Record *record = job_record(&job);
    FILE *file = fopen(file_of(DSPARK, "traces.jsonl"), "r");
    int compared = 0, cut = 0;
    for (size_t t = 0; t < job.traces->count; t++) {
        json_t *trace = json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL);
        const json_t *starts = json_object_get(trace, "round_starts");
        for (size_t r = 0; r < json_array_size(starts); r++) {
            const json_t *confidences =
                json_array_get(json_object_get(trace, "round_confidences"), r);
            int expected = 0, position = job.traces->items[t].prompt_length +
                                         (int)json_integer_value(json_array_get(starts, r));
            while (json_number_value(json_array_get(confidences, expected)) >= least) expected++;
            for (size_t row = 0; row < rows_in(record, "rounds"); row++) {
                if (ints_in(record, "rounds", "trace")[row] != (int)t ||
                    ints_in(record, "rounds", "position")[row] != position)
                    continue;
                cr_assert_eq(ints_in(record, "rounds", "drafted")[row], expected);
                compared++;
                cut += expected > 0 && expected < job.spec.draft_length;
            }
        }
        json_decref(trace);
    }
    fclose(file);
    cr_assert(compared > 15 && cut > 3, "%d rounds, %d cut short", compared, cut);
}

Test(networks, each_fault_that_suits_a_drafter_changes_its_rounds) {
    const FaultId faults[] = {FAULT_TAPS_OFF_BY_ONE,     FAULT_MISSING_PROMPT,
                              FAULT_NO_CATCH_UP,         FAULT_PADDED_STALE,
                              FAULT_POSITION_OFF_BY_ONE, FAULT_SWAPPED_EH_PROJ,
                              FAULT_NO_VOCABULARY_MAP,   FAULT_ONE_SLOT};
    const int shows[] = {[EAGLE_LLAMA] = COUNT_OF(faults), [DFLASH] = 5};
    for (int i = EAGLE_LLAMA; i <= DFLASH; i += DFLASH) {
        Job job = open_job(DEVICE_CPU, i);
        const Record *correct = job_record(&job);
        for (int f = 0; f < shows[i]; f++) {
            job.spec.faults = 1u << faults[f];
            cr_assert_not(same_rounds(correct, job_record(&job)), "%s, %s", recorded[i].folder,
                          fault_name(faults[f]));
        }
    }
    Job block = open_job(DEVICE_CPU, DFLASH);
    block.spec.faults = 1u << FAULT_ONE_SLOT;
    assert_contains(job_refusal(&block), "a part that the drafter lacks");
}

Test(networks, the_setting_taps_goes_before_the_config) {
    Job job = open_job(DEVICE_CPU, EAGLE_LLAMA);
    const Record *expected = job_record(&job);
    job.spec.taps = (Numbers){3, {5, 2, 4}};
    assert_same(expected, job, EAGLE_LLAMA, "the default, in another order,");
    job.spec.taps = (Numbers){3, {2, 4, 6}};
    cr_assert_not(same_rounds(expected, job_record(&job)));
    job.spec.taps = (Numbers){2, {2, 4}};
    assert_contains(job_refusal(&job), "fc.weight takes 3 taps, but the setting taps gives 2");
    job.spec.taps = (Numbers){3, {2, 4, 9}};
    assert_contains(job_refusal(&job), "a target of 8 layers has one each of 0 to 8");
}

Test(networks, a_folder_under_another_name_or_for_another_target_is_refused) {
    const struct {
        DrafterKind kind;
        const char *folder, *message;
    } cases[] = {
        {DRAFTER_DFLASH, file_of(DSPARK, "drafter"), "is for drafter = dspark, not dflash"},
        {DRAFTER_DRAFT_MODEL, file_of(EAGLE_LLAMA, "drafter"),
         "is for drafter = eagle3, not draft_model"},
        {DRAFTER_NEXTN, file_of(DFLASH, "drafter"), "is for drafter = dflash, not nextn"},
        {DRAFTER_EAGLE3, file_of(DFLASH, "model"),
         "which is for drafter = draft_model, not eagle3"},
        {DRAFTER_NEXTN, file_of(DFLASH, "model"), "it has no MTP layer"},
        {DRAFTER_EAGLE3, file_of(EAGLE_MLA, "drafter"),
         "vocab_size is 320, but the target's is 384"},
        {DRAFTER_DFLASH, file_of(DFLASH, "drafter"),
         "num_target_layers is 6, but the target has 8"}};
    Job job = open_job(DEVICE_CPU, EAGLE_LLAMA);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Model folder = {0};
        Error err = {0};
        job.spec.drafter = cases[i].kind;
        job.draft_model = &folder;
        bool opened = draft_folder_open(&folder, cases[i].folder, &job.spec, job.target, &err);
        assert_contains(opened ? job_refusal(&job) : err.message, cases[i].message);
        model_close(&folder);
    }
}
