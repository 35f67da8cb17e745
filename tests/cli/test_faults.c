#include "base/text.h"
#include "sim/spec/faults.h"
#include "tests/support/experiments.h"

Test(faults, lists_the_whole_catalogue, .timeout = 20) {
    Outcome text = run_specsim("faults"), json = run_specsim("faults", "--json");
    assert_status(text, 0);
    json_t *rows = parse_json_lines(json.out);
    cr_assert_eq(json_array_size(rows), FAULT_COUNT);
    for (FaultId id = 0; id < FAULT_COUNT; id++) {
        assert_contains(text.out, fault_catalogue[id].symptom);
        cr_assert_str_eq(json_text_or(json_array_get(rows, id), "name", ""), fault_name(id));
    }
    json_decref(rows);
}

// One store serves all, so that the correct runs are computed once.
Test(faults, each_has_a_regression_that_passes, .timeout = 600) {
    const char *output = assignment("output", scratch_path("store"));
    for (FaultId id = 0; id < FAULT_COUNT; id++) {
        char *ini = string_format("experiments/regressions/%s.ini", fault_name(id));
        Outcome outcome = run_specsim("run", ini, "--set", output);
        assert_status(outcome, 0);
        assert_contains(outcome.out, "shows");
        free(ini);
    }
}
