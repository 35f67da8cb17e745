// What the program says about a drafter that has a folder.
#include "tests/support/experiments.h"

#include <string.h>

#define DFLASH "tests/data/vllm/dflash/experiment.ini"
#define EAGLE3 "tests/data/vllm/eagle3-llama/experiment.ini"

TestSuite(drafter_folders, .timeout = 120);

Test(drafter_folders, both_sides_of_an_explanation_name_their_taps) {
    Outcome outcome = run_specsim("explain", EAGLE3, "--against", "taps=2 4 6");
    assert_status(outcome, 0);
    assert_contains(outcome.err, "reads taps 2 4 5 of the target's 0 to 8, from the default");
    assert_contains(outcome.err, "reads taps 2 4 6 of the target's 0 to 8, from the setting taps");
}

Test(drafter_folders, a_draft_longer_than_the_trained_block_gets_a_warning) {
    const char *warning = "was trained for a draft_length of at most 5";
    assert_contains(run_specsim("run", DFLASH, "--dry-run", "--set", "draft_length=6").err,
                    warning);
    Outcome trained = run_specsim("run", DFLASH, "--dry-run", "--set", "draft_length=5");
    assert_status(trained, 0);
    cr_assert_null(strstr(trained.err, warning));
}

Test(drafter_folders, a_reduced_vocabulary_without_its_map_gets_a_warning) {
    const char *warning = "a reduced vocabulary but no tensor d2t";
    const char *folder = scratch_path("drafter"),
               *weights = scratch_path("drafter/model.safetensors");
    assert_status(run_program((const char *const[]){
                      "cp", "-r", "tests/data/vllm/eagle3-llama/drafter", folder, NULL}),
                  0);
    const char *copy = assignment("draft_model", folder);
    cr_assert_null(strstr(run_specsim("run", EAGLE3, "--dry-run", "--set", copy).err, warning));
    assert_status(
        run_program((const char *const[]){"sed", "-i", "s/\"d2t\"/\"map\"/", weights, NULL}), 0);
    assert_contains(run_specsim("run", EAGLE3, "--dry-run", "--set", copy).err, warning);
}

// Its rows see the whole block, so the first drafts of a longer one are other drafts.
Test(drafter_folders, a_block_s_script_needs_a_scan_of_that_very_length) {
    const char *store = scratch_path("scan");
    assert_status(run_specsim("run", DFLASH, "--set", "mode=scan", "--set", "draft_length=2,4",
                              "--set", assignment("output", store)),
                  0);
    const char *from = assignment("accept_from", store);
    assert_status(run_specsim("run", DFLASH, "--dry-run", "--set", from, "--set",
                              "acceptance=scripted", "--set", "draft_length=0,2,4"),
                  0);
    Outcome between = run_specsim("run", DFLASH, "--dry-run", "--set", from, "--set",
                                  "acceptance=scripted", "--set", "draft_length=3");
    assert_status(between, 2);
    assert_contains(between.err, "scan a draft_length of 3 too");
}
