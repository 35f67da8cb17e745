// Any file of step times is refused with a message, or gives steps within the limits.
#include "analysis/advise/calibration.h"
#include "tests/fuzz/input.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Calibration calibration = {0};
    Error err = {0};
    bool ok = calibration_read(&calibration, fuzz_file(data, size), &err);
    if (ok ? calibration.count == 0 : err.kind != ERROR_INPUT || !err.message[0]) abort();
    for (size_t i = 0; i < calibration.count; i++) {
        const EngineStep *step = &calibration.steps[i];
        if (step->batch_size < 1 || step->draft_length < 0 || step->context < 0 ||
            !(step->step_us > 0 && step->step_us < 1e9))
            abort();
    }
    calibration_free(&calibration);
    return 0;
}
