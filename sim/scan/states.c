#include "sim/scan/states.h"

#include "base/file.h"
#include "kernels/convert.h"
#include "sim/engine/job.h"
#include "sim/scan/states_file.h"

// The second is the first release's, which is only read.
static const char *const endings[] = {"safetensors", "states"};

int trace_state_count(const Trace *trace) {
    return trace->length > trace->prompt_length ? trace->length - 1 : 0;
}

static DType device_type(const Job *job) {
    return device_info(job->target->device)->dtype;
}

static Numbers taps_to_keep(const Job *job, Numbers of_drafter) {
    bool saves = job->engine.mode == MODE_SCAN && uses_saved_states(&job->engine);
    return saves && !of_drafter.count ? job->spec.taps : of_drafter;
}

bool states_check_taps(const Job *job, Numbers of_drafter, Error *err) {
    Numbers taps = taps_to_keep(job, of_drafter);
    int layers = job->target->config.layers;
    for (int i = 0; i < taps.count; i++) {
        if (taps.values[i] <= layers) continue;
        return error_input(err, "taps: %d is not one of the target's, which are 0 to %d",
                           taps.values[i], layers);
    }
    return true;
}

void states_lay_out(States *states, const Job *job, Numbers of_drafter) {
    Numbers taps = taps_to_keep(job, of_drafter);
    const TraceSet *traces = job->traces;
    *states = (States){.planes = {{.tap = job->target->config.layers}},
                       .count = 1 + taps.count,
                       .first_rows = NEW(size_t, traces->count + 1),
                       .row_bytes = job->target->config.hidden * dtype_size(device_type(job))};
    for (int i = 0; i < taps.count; i++) states->planes[1 + i].tap = taps.values[i];
    for (size_t i = 0; i < traces->count; i++) {
        states->first_rows[i + 1] = states->first_rows[i] + trace_state_count(&traces->items[i]);
    }
    states->bytes = states->first_rows[traces->count] * states->row_bytes;
}

static bool allocate_plane(const States *states, StatePlane *plane, Error *err) {
    if (!plane->data) plane->data = try_allocate(states->bytes + 1, 1, err);
    return plane->data || error_prefix(err, "the target's states (scan fewer traces at a time)");
}

bool states_allocate(States *states, Error *err) {
    for (int i = 0; i < states->count; i++) {
        if (!allocate_plane(states, &states->planes[i], err)) return false;
    }
    return true;
}

bool states_are_complete(const States *states) {
    for (int i = 0; i < states->count; i++) {
        if (!states->planes[i].data) return false;
    }
    return true;
}

static void free_plane(StatePlane *plane, size_t bytes) {
    if (plane->mapped) {
        states_file_unmap(plane, bytes);
    } else {
        free(plane->data);
    }
}

void states_free(States *states) {
    for (int i = 0; i < states->count; i++) free_plane(&states->planes[i], states->bytes);
    free(states->first_rows);
    *states = (States){0};
}

static char *file_for(const Job *job, DType type, int tap, const char *ending, Error *err) {
    Digest inputs[2] = {[1] = traces_digest(job->traces)};
    if (!model_arithmetic_digest(job->target, &inputs[0], err)) return NULL;
    Text path = {0};
    text_printf(&path, "%s/%s", job->engine.states, digest_of(inputs, sizeof inputs).hex);
    if (tap != job->target->config.layers) text_printf(&path, ".tap%d", tap);
    text_printf(&path, ".%s.%s", type == DTYPE_FP32 ? "fp32" : "bf16", ending);
    return text_take(&path);
}

char *states_path(const Job *job, int tap, Error *err) {
    return file_for(job, device_type(job), tap, endings[0], err);
}

// Gives NULL where the folder has no such file.
static bool find_file(const Job *job, DType type, int tap, char **path, Error *err) {
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        *path = file_for(job, type, tap, endings[i], err);
        if (!*path || file_exists(*path)) return *path != NULL;
        free(*path);
    }
    *path = NULL;
    return true;
}

bool states_save(const States *states, const Job *job, Error *err) {
    bool ok = true;
    for (const StatePlane *plane = states->planes; ok && plane < states->planes + states->count;
         plane++) {
        char *path = states_path(job, plane->tap, err);
        ok = path && (file_exists(path) || states_file_write(path, states, plane, job, err));
        free(path);
    }
    return ok;
}

// Leaves the plane empty where the folder has no such file.
static bool read_plane(StatePlane *plane, size_t bytes, const Job *job, DType type, Error *err) {
    char *path;
    bool ok = find_file(job, type, plane->tap, &path, err) &&
              (!path || states_file_map(path, bytes, plane, err));
    free(path);
    return ok;
}

bool states_read(States *states, const Job *job, Error *err) {
    for (int i = 0; i < states->count; i++) {
        if (!read_plane(&states->planes[i], states->bytes, job, device_type(job), err))
            return false;
    }
    return true;
}

static bool none_saved(const Job *job, int tap, Error *err) {
    bool last = tap == job->target->config.layers;
    return error_input(err,
                       "%s: no saved states of this model and these traces%s; run mode = scan with "
                       "the same `states`%s first",
                       job->engine.states, last ? "" : " at the drafter's taps",
                       last ? "" : " and drafter");
}

static bool convert_plane(const States *states, StatePlane *plane, const Job *job, Error *err) {
    DType to = device_type(job), from = to == DTYPE_FP32 ? DTYPE_BF16 : DTYPE_FP32;
    size_t count = states->bytes / dtype_size(to);
    StatePlane other = {.tap = plane->tap};
    bool ok = read_plane(&other, count * dtype_size(from), job, from, err) &&
              (other.data || none_saved(job, plane->tap, err)) &&
              allocate_plane(states, plane, err);
    for (size_t i = 0; ok && i < count; i++)
        store_from_float(plane->data, to, i, load_as_float(other.data, from, i));
    free_plane(&other, count * dtype_size(from));
    return ok;
}

bool states_read_any(States *states, const Job *job, Numbers taps, Error *err) {
    states_lay_out(states, job, taps);
    bool ok = states_read(states, job, err);
    for (StatePlane *plane = states->planes; ok && plane < states->planes + states->count;
         plane++) {
        ok = plane->data || convert_plane(states, plane, job, err);
    }
    return ok;
}

static bool check_saved(const Job *job, int tap, Error *err) {
    const DType types[] = {DTYPE_FP32, DTYPE_BF16};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        char *path;
        if (!find_file(job, types[i], tap, &path, err)) return false;
        bool found = path != NULL;
        free(path);
        if (found) return true;
    }
    return none_saved(job, tap, err);
}

bool states_check_saved(const Job *job, Error *err) {
    DrafterNeeds needs;
    bool ok = job_tap_needs(job, &needs, err) && check_saved(job, job->target->config.layers, err);
    Numbers taps = taps_to_keep(job, needs.taps);
    for (int i = 0; ok && i < taps.count; i++) ok = check_saved(job, taps.values[i], err);
    return ok;
}
