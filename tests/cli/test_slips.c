// The mistakes that a new user makes, and whether the answer helps.
#include "sim/model/checkpoint/digest_cache.h"
#include "tests/support/experiments.h"
#include "tests/support/generated_model.h"

TestSuite(slips, .timeout = 120);

Test(slips, a_setting_that_no_point_uses_gets_a_warning) {
    const char *ini =
        tiny_experiment("a.ini", "context = 16\naccept_rates = 0.5\nngram_max = 2\n"
                                 "typical_alpha = 0.3\n[sweep]\ndraft_length = 0, 2\n");
    Outcome outcome = run_specsim("run", ini);
    assert_status(outcome, 0);
    assert_contains(outcome.err, "a.ini:");
    assert_contains(outcome.err, "context has no effect: it needs steady_steps > 0");
    assert_contains(outcome.err, "accept_rates has no effect: it needs acceptance = scripted");
    cr_assert_null(strstr(outcome.err, "ngram_max"), "one point uses it");
    cr_assert_null(strstr(outcome.err, "typical_alpha"), "it is the default");

    outcome =
        run_specsim("run", ini, "--dry-run", "--set", "steady_steps=1", "--set", "relaxed_top_k=2");
    cr_assert_null(strstr(outcome.err, "context has"), "%s", outcome.err);
    assert_contains(outcome.err, "--set: relaxed_top_k has no effect");
}

Test(slips, other_tools_names_and_spellings_lead_to_ours) {
    static const char *const cases[][2] = {
        {"--set=device=gpu", "did you mean 'cuda'?"},
        {"--set=dtype=bfloat16", "did you mean 'bf16'?"},
        {"--set=num-speculative-tokens=3", "did you mean 'draft_length'?"},
        {"--set=block_size=16", "did you mean 'page_size'?"},
        {"--set=draft_length=1-4", "a range is written 1..4"},
        {"--draft-length=4", "--set draft_length=VALUE"},
    };
    const char *ini = tiny_experiment("a.ini", "");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Outcome outcome = run_specsim("run", ini, cases[i][0]);
        assert_status(outcome, 2);
        assert_contains(outcome.err, cases[i][1]);
    }
}

Test(slips, an_ini_is_sent_to_the_command_that_reads_it) {
    const char *cells = scratch_write("cells.ini", "heads = 4\n");
    assert_contains(run_specsim("run", cells).err, "is for 'specsim bench'");
    assert_contains(run_specsim("bench", tiny_experiment("a.ini", "")).err, "is for 'specsim run'");
    assert_contains(run_specsim(cells).err, "specsim run ");
    assert_contains(run_specsim("explain", "experiments").err, "give an experiment's ini file");
    Outcome neither = run_specsim("run", scratch_write("b.ini", "colour = 4\n"));
    cr_assert_null(strstr(neither.err, "is for"), "%s", neither.err);
}

Test(slips, a_large_checkpoint_is_refused_before_it_is_read) {
    const char *model = scratch_path("model");
    json_t *config = small_config("\"vocab_size\": 200000");
    Error err = {0};
    assert_ok(
        generate_model(model, config, &(GeneratedModel){.type = DTYPE_BF16, .hollow = true}, &err),
        err);
    json_decref(config);
    setenv("XDG_CACHE_HOME", scratch_path("cache"), 1);
    const char *weights = scratch_path("model/model.safetensors");
    cr_assert_gt(unremembered_bytes(weights), 0);

    const char *ini = tiny_experiment("a.ini", ""), *set = assignment("model", model);
    const char *bad = scratch_write(
        "bad.jsonl", "{\"id\": 1, \"prompt_token_ids\": [200000], \"output_token_ids\": [1]}");
    Outcome refused = run_specsim("run", ini, "--set", set, "--set", assignment("traces", bad));
    assert_status(refused, 2);
    cr_assert_null(strstr(refused.err, "to hash"), "%s", refused.err);
    assert_contains(run_specsim("run", ini, "--set", set, "--dry-run").err, "to hash");
}
