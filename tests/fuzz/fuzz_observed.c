// Any engine report is refused with a message, or gives a diagnosis with finite figures.
#include "analysis/observed/diagnosis.h"
#include "analysis/observed/reports/read.h"
#include "tests/fuzz/input.h"

#include <math.h>

static char *const ids[] = {"a", "b"};
static const int32_t output_tokens[] = {9, 1}, prompt_tokens[] = {3, 5};

// Every round accepts one draft in the first replay, and none in the second.
static void check_diagnosis(const Evidence *evidence) {
    Hypothesis hypotheses[] = {{.name = "none"}, {.name = "fault", .missed = 1}};
    Error err = {0};
    for (int i = 0; i < 2; i++) {
        RoundMap *map = &hypotheses[i].rounds;
        if (!round_map_init(map, output_tokens, COUNT_OF(ids), &err)) abort();
        for (int cell = 0; cell < round_map_tokens(map, 0); cell += 2 - i) {
            map->cells[cell] = (int8_t)(1 - i);
        }
    }
    Diagnosis diagnosis;
    Text out = {0};
    diagnose(&diagnosis, evidence, hypotheses, 2, (DiagnosisOptions){.near_ties = 0.02});
    diagnosis_write(&diagnosis, FORMAT_TEXT, &out);
    json_t *answer = diagnosis_json(&diagnosis);
    if (!diagnosis.consistent && !json_array_size(json_object_get(answer, "symptoms"))) abort();
    json_decref(answer);
    for (int i = 0; i < 2; i++) {
        if (!isfinite(diagnosis.ranking[i].distance)) abort();
        round_map_free(&hypotheses[i].rounds);
    }
    text_free(&out);
    diagnosis_free(&diagnosis);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    // The size picks the options, so that any file stays a valid seed.
    ReportOptions options = {.scrapes = size % 2 ? SCRAPES_SUM : SCRAPES_DIFFERENCE,
                             .draft_length = size % 3 ? 0 : 3};
    Served served = {.ids = ids,
                     .output_tokens = output_tokens,
                     .count = COUNT_OF(ids),
                     .draft_length = options.draft_length,
                     .prompt_tokens = prompt_tokens};
    Observed observed = {0};
    Evidence evidence = {0};
    Error err = {0};
    if (observed_read(&observed, fuzz_file(data, size), options, &err) &&
        evidence_gather(&evidence, &observed, &served, &err)) {
        check_diagnosis(&evidence);
    } else if (err.kind != ERROR_INPUT || !err.message[0]) {
        abort();
    }
    evidence_free(&evidence);
    observed_free(&observed);
    return 0;
}
