// Each format and option of the drafters that have a folder, against the drafts of the PyTorch
// networks in tests/data/drafters.
#include "base/file.h"
#include "sim/spec/drafters/folder.h"
#include "tests/support/csv.h"
#include "tests/support/jobs.h"
#include "tests/support/program.h"

#include <glob.h>
#include <math.h>

#define DATA "tests/data/drafters"

enum { DRAFT_LENGTH = 4, VARIANTS = 18 };

static const char *file_in(const char *folder, const char *name) {
    return keep_until_exit(path_join(folder, name));
}

static int choice_in(const json_t *run, const char *key, const char *(*name_of)(int)) {
    int index = 0;
    while (name_of(index) && !string_equals(name_of(index), json_text_or(run, key, ""))) index++;
    cr_assert_not_null(name_of(index), "%s", key);
    return index;
}

// All but the drafter's folder.
static Stage *open_stage(DeviceKind kind, const char *variant) {
    Error err = {0};
    json_t *run = json_load_file(file_in(variant, "run.json"), 0, NULL);
    EngineKind engine = choice_in(run, "engine", engine_name);
    Stage *stage = stage_open(kind, file_in(DATA "/targets", json_text_or(run, "target", "")),
                              (ModelOptions){.serving_epsilon = engine != ENGINE_REFERENCE});
    assert_ok(
        traces_load(&stage->traces, file_in(variant, "traces.jsonl"), &(TraceFilter){0}, &err),
        err);
    stage->job.spec.drafter = choice_in(run, "drafter", drafter_name);
    stage->job.spec.draft_length = DRAFT_LENGTH;
    stage->job.spec.engine = engine;
    json_decref(run);
    return stage;
}

// What the reference noted under `key` for the round in that row; NULL where it had no such round.
static const json_t *expected_at(const json_t *traces, const Record *record, size_t row,
                                 const char *key) {
    const json_t *trace = json_array_get(traces, ints_in(record, "rounds", "trace")[row]);
    const json_t *starts = json_object_get(trace, "round_starts");
    int start = ints_in(record, "rounds", "position")[row] -
                (int)json_array_size(json_object_get(trace, "prompt_token_ids"));
    for (size_t i = 0; i < json_array_size(starts); i++) {
        if (json_integer_value(json_array_get(starts, i)) == start)
            return json_array_get(json_object_get(trace, key), i);
    }
    return NULL;
}

static void check_drafts(const Record *record, const json_t *traces, const char *variant) {
    cr_assert_gt(rows_in(record, "drafts"), 40);
    for (size_t i = 0; i < rows_in(record, "drafts"); i++) {
        const json_t *drafts = expected_at(traces, record, i / DRAFT_LENGTH, "round_drafts");
        cr_assert(drafts && ints_in(record, "drafts", "token")[i] ==
                                json_integer_value(json_array_get(drafts, i % DRAFT_LENGTH)),
                  "%s: round %zu, draft %zu", variant, i / DRAFT_LENGTH, i % DRAFT_LENGTH + 1);
    }
}

// The first round starts in the same place whatever is cut, so it shows its confidences' values.
static void check_confidences(Job job, const json_t *traces, const char *variant) {
    const double margin = 1e-3;
    const json_t *first = json_object_get(json_array_get(traces, 0), "round_confidences");
    double least = 1;
    for (int i = 0; i < DRAFT_LENGTH; i++)
        least = fmin(least, json_number_value(json_array_get(json_array_get(first, 0), i)));
    for (int side = -1; side <= 1; side += 2) {
        job.spec.draft_confidence = least + side * margin;
        cr_assert_eq(ints_in(job_record(&job), "rounds", "drafted")[0]<DRAFT_LENGTH, side> 0,
                     "%s: the least confidence is not %g", variant, least);
    }
}

TestOnBothBackEnds(formats, drafts_and_confidences_are_pytorch_s) {
    glob_t runs;
    cr_assert_eq(glob(DATA "/*/run.json", 0, NULL, &runs), 0);
    cr_assert_geq(runs.gl_pathc, VARIANTS);
    for (size_t i = 0; i < runs.gl_pathc; i++) {
        const char *variant = keep_until_exit(path_folder(runs.gl_pathv[i]));
        json_t *traces = parse_json_lines(read_whole(file_in(variant, "traces.jsonl")));
        Stage *stage = open_stage(kind, variant);
        stage_add_drafter(stage, variant);
        Job job = stage->job;
        job.engine.keep_drafts = true;
        const Record *replayed = job_record(&job);
        check_drafts(replayed, traces, variant);
        check_confidences(job, traces, variant);
        job.engine.query_len = QUERY_LEN_SINGLE;
        job.engine.page_size = 3;
        job.engine.prefill_chunk = 5;
        check_drafts(job_record(&job), traces, variant);
        job = stage->job;
        job.engine.mode = MODE_SCAN;
        cr_assert(same_rounds(replayed, job_record(&job)), "%s: the scan differs", variant);
        json_decref(traces);
    }
    globfree(&runs);
}

// A copy of the variant's folder, with these members merged into its config.
static const char *changed_copy(const char *variant, const char *changes, size_t index) {
    const char *folder = scratch_path(keep_until_exit(string_format("drafter-%zu", index)));
    assert_status(run_program((const char *const[]){"cp", "-r", variant, folder, NULL}), 0);
    json_t *config = json_load_file(file_in(folder, "config.json"), 0, NULL);
    json_t *members = json_loads(changes, 0, NULL);
    cr_assert_eq(json_object_update_recursive(config, members), 0, "%s", changes);
    cr_assert_eq(json_dump_file(config, file_in(folder, "config.json"), JSON_INDENT(1)), 0);
    json_decref(members);
    json_decref(config);
    return folder;
}

#define JSON(...) #__VA_ARGS__

Test(formats, a_variant_that_is_not_computed_is_refused_by_name) {
    // clang-format off
    const struct {
        const char *variant, *changes, *message;
    } cases[] = {
        {"dflash-causal", JSON({"architectures": ["DFlash2DraftModel"]}), "is DFlash2, which"},
        {"dflash-speculators", JSON({"speculators_model_type": "dflash2"}), "is DFlash2, which"},
        {"dflash-causal", JSON({"dflash_config": {"conv_kernel_size": 2}}), "asks for DFlash2"},
        {"dflash-causal", JSON({"architectures": ["DominoDraftModel"]}), "is Domino, which"},
        {"dflash-causal", JSON({"dflash_config": {"projector_type": "domino"}}),
         "projector_type \"domino\" is not supported"},
        {"dflash-causal", JSON({"architectures": ["Other"]}), "\"Other\" is a variant of DFlash"},
        {"dflash-causal", JSON({"dflash_config": {"attention_sink_bias": true}}),
         "attention_sink_bias is not supported"},
        {"dflash-causal", JSON({"dflash_config": {"attention_value_scale": 0.6}}),
         "attention_value_scale is not supported"},
        {"dflash-causal", JSON({"dflash_config": {"attention_mode": "mla"}}),
         "attention_mode \"mla\" is not supported"},
        {"dflash-speculators", JSON({"aux_hidden_state_layer_ids": null}), "give the setting taps"},
        {"dspark-speculators", JSON({"markov_head_type": "gated"}), "\"gated\" is not supported"},
        {"dspark-specforge", JSON({"dflash_config": {"markov_head_type": "rnn"}}),
         "\"rnn\" is not supported"},
        {"dspark-specforge", JSON({"model_type": "deepseek_v4"}), "is a variant of DSpark"},
        {"dspark-mla", JSON({"mla_use_output_gate": true}), "mla_use_output_gate is not supported"},
        {"eagle3-specforge", JSON({"architectures": ["PEagleDraftModel"]}), "is P-EAGLE, which"},
        {"eagle3-specforge", JSON({"architectures": ["EagleLlamaForCausalLM"]}), "is EAGLE-1"},
        {"eagle3-specforge", JSON({"target_hidden_size": 32}),
         "target_hidden_size is 32, but the target's hidden_size is 24"},
        {"eagle3-speculators-qwen3", JSON({"fc_norm": false}), "needs fc_norm = true"},
        {"eagle3-speculators-qwen3", JSON({"transformer_layer_config": {"model_type": "llama"}}),
         "q_norm.weight needs Qwen3 layers"},
        {"eagle3-speculators-qwen3", JSON({"transformer_layer_config": {"model_type": "gemma"}}),
         "model_type \"gemma\" is not supported"},
        {"nextn-in-sglang", JSON({"hidden_size": 32}), "the target's hidden_size is 24"},
    };
    // clang-format on
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *variant = file_in(DATA, cases[i].variant);
        Stage *stage = open_stage(DEVICE_CPU, variant);
        Error err = {0};
        stage->job.draft_model = &stage->draft_model;
        bool opened =
            draft_folder_open(&stage->draft_model, changed_copy(variant, cases[i].changes, i),
                              &stage->job.spec, &stage->model, &err);
        const char *message = opened ? job_refusal(&stage->job) : err.message;
        assert_contains(message, cases[i].message);
    }
}
