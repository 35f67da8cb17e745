#include "sim/diagnose/engine_report.h"

#include "sim/engine/job.h"
#include "sim/spec/drafters/drafter.h"

_Static_assert((int)MAX_DRAFT_LENGTH == (int)MAX_OBSERVED_DRAFTS, "a report must fit a replay");

bool sweep_states(const Sweep *sweep, const char *name) {
    const SweepAxis *axis = sweep_axis(sweep, name);
    return (axis->line || axis->replaced) && json_array_size(axis->values) == 1;
}

static bool settle_draft_length(Evidence *evidence, Sweep *sweep, const Job *job, Error *err) {
    if (!evidence->draft_length) {
        notes_add(evidence->notes,
                  "The report does not tell the draft length, so it is taken as %d. Give the "
                  "engine's with --set draft_length=K.",
                  job->spec.draft_length);
        return true;
    }
    char *length = string_format("%d", evidence->draft_length);
    bool ok = sweep_put(sweep, "draft_length", length, err);
    free(length);
    return ok;
}

static bool check_drafter(const char *stated, const Job *job, Error *err) {
    const char *own = drafter_name(job->spec.drafter);
    // An exported MTP layer is one all the same, and recorded drafts may be any drafter's.
    if (!stated || string_equals(own, stated) || string_equals(own, "recorded") ||
        (string_equals(own, "nextn") && string_equals(stated, "mtp"))) {
        return true;
    }
    return error_input(err, "the engine drafted with %s, but drafter is %s; give --set drafter=%s",
                       stated, own, stated);
}

// A request that resumes after a preemption emits a token with no round, too.
static bool may_skip_steps(const Job *job) {
    const SpecOptions *spec = &job->spec;
    return !drafter_has(spec, TRAIT_NETWORK) || spec->speculate_below_batch > 0 ||
           spec->by_batch.count || spec->draft_confidence > 0 ||
           (mixes_steps(&job->engine) && job->engine.cache_tokens);
}

static bool gather(Evidence *evidence, ReportSource source, const Job *job, int draft_length,
                   Error *err) {
    ReportOptions options = {source.where, source.scrapes, draft_length};
    Observed observed = {0};
    Served served = served_of_traces(job->traces);
    served.draft_length = draft_length;
    served.skips_steps = may_skip_steps(job);
    bool ok = (source.path ? observed_read(&observed, source.path, options, err)
                           : observed_of_traces(&observed, job->traces, options, err)) &&
              ((check_drafter(observed.stated.drafter, job, err) &&
                evidence_gather(evidence, &observed, &served, err)) ||
               error_prefix(err, "%s", source.path ? source.path : job->traces->path));
    served_free(&served);
    observed_free(&observed);
    return ok;
}

bool engine_report_gather(Evidence *evidence, ReportSource source, Sweep *sweep,
                          Resources *resources, Error *err) {
    json_t *point = sweep_point(sweep, 0);
    bool stated = sweep_states(sweep, "draft_length");
    Job job;
    bool ok = resources_open(resources, point, &job, err) &&
              (job.traces || error_input(err, "the setting traces = FILE is missing"));
    json_decref(point);
    if (!ok) return false;
    if (stated && !job.spec.draft_length) return error_input(err, "draft_length is 0");
    if (!job.spec.draft_length) job.spec.draft_length = 1; // the first of several values
    return gather(evidence, source, &job, stated ? job.spec.draft_length : 0, err) &&
           settle_draft_length(evidence, sweep, &job, err);
}
