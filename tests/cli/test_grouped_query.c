// Grouped-query models through the commands.
#include "base/text.h"
#include "tests/support/csv.h"
#include "tests/support/program.h"

// The model drafts for itself on text that it generated, through a window that the text outgrows.
static const char *self_drafting_experiment(void) {
    char *model = keep_until_exit(realpath("tests/data/families/qwen2", NULL));
    assert_status(run_specsim("record", "--model", model, "--prompts",
                              "tests/data/families/qwen2/expected.jsonl", "--max-new-tokens", "40",
                              "--temperature", "0", "--set", "dtype=fp32", "-o",
                              scratch_path("traces.jsonl")),
                  0);
    return scratch_write(
        "e.ini",
        keep_until_exit(string_format(
            "[experiment]\nmodel = %s\ntraces = traces.jsonl\noutput = %s\ndrafter = draft_model\n"
            "draft_model = %s\ndtype = fp32\ndraft_length = 14\n",
            model, scratch_path("store"), model)));
}

Test(grouped_query, a_model_accepts_all_its_own_drafts_in_every_mode) {
    assert_status(run_specsim("run", self_drafting_experiment(), "--set", "mode=replay,scan,live"),
                  0);
    const json_t *rounds =
        parse_csv(run_specsim("export", scratch_path("store"), "--table", "rounds", "-o", "-").out);
    cr_assert_eq(json_array_size(rounds), 3 * 2 * 3, "39 tokens take three rounds of 15");
}

Test(grouped_query, mixed_steps_and_small_pages_change_no_round) {
    assert_status(run_specsim("run", self_drafting_experiment(), "--set", "scheduler=mixed",
                              "--set", "prefix_cache=on", "--set", "page_size=1,4", "--set",
                              "prefill_chunk=40"),
                  0);
    const json_t *rounds =
        parse_csv(run_specsim("export", scratch_path("store"), "--table", "rounds", "-o", "-").out);
    cr_assert_eq(json_array_size(rounds), 2 * 2 * 3);
}

Test(grouped_query, the_settings_of_mla_do_not_apply) {
    Outcome outcome =
        run_specsim("run", self_drafting_experiment(), "--set", "attention=absorbed,mha", "--set",
                    "planner=stale", "--set", "cache_dtype=fp8");
    assert_status(outcome, 0);
    assert_contains(outcome.err, "attention has no effect");
    assert_contains(outcome.err, "planner has no effect");
    cr_assert_eq(
        json_array_size(parse_csv(
            run_specsim("export", scratch_path("store"), "--table", "traces", "-o", "-").out)),
        2, "one run of two traces");
}

Test(grouped_query, a_rank_of_a_synthetic_one_can_be_timed) {
    assert_status(run_specsim("run", self_drafting_experiment(), "--set", "drafter=mtp", "--set",
                              "model=tests/data/families/qwen3-moe", "--set", "weights=synthetic",
                              "--set", "tensor_parallel=2", "--set", "acceptance=scripted", "--set",
                              "accept_rates=0.5"),
                  0);
    Outcome share =
        run_specsim("inspect", "tests/data/families/qwen3-moe", "--set", "tensor_parallel=2");
    assert_contains(share.out, "3 heads of 16, grouped over 1 key and value heads");
}
