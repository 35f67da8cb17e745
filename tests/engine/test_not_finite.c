// One NaN among the weights fails every kind of run.
#include "tests/support/jobs.h"

#include <math.h>

static void spoil(const Job *job, const float *gain) {
    float nan = NAN;
    device_upload(job->target->device, (float *)gain + 5, &nan, sizeof nan);
}

static void assert_fails(Job job, const char *whose) {
    for (job.engine.mode = MODE_REPLAY; job.engine.mode <= MODE_LIVE; job.engine.mode++) {
        Record record;
        Error err = {0};
        cr_assert_not(job_fill_record(&job, &record, &err), "mode %d", job.engine.mode);
        cr_assert_eq(err.kind, ERROR_RUN);
        assert_contains(err.message, whose);
        record_free(&record);
    }
}

TestOnBothBackEnds(not_finite, a_logit_of_target_or_drafter_fails_the_run) {
    Job job = stage_bundled(kind, 3, 6)->job;
    Error err = {0};
    assert_ok(model_load(job.target, MODEL_ENDS | MODEL_LAYERS | MODEL_MTP, &err), err);
    spoil(&job, job.target->mtp.state_gain);
    assert_fails(job, "a logit of the drafter is not finite");
    for (int layer = 1; layer >= 0; layer--) {
        spoil(&job,
              layer ? job.target->layers[layer].mlp_gain : job.target->layers[layer].input_gain);
        assert_fails(job, "a logit of the target is not finite");
    }
    float *logprobs;
    cr_assert_not(engine_score(&job, &logprobs, &err));
    assert_contains(err.message, "not finite");
}
