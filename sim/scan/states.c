#include "sim/scan/states.h"

#include "base/file.h"
#include "kernels/convert.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

// A file is the states, then their hash.
typedef uint64_t Checksum;

int trace_state_count(const Trace *trace) {
    return trace->length > trace->prompt_length ? trace->length - 1 : 0;
}

static DType device_type(const Job *job) {
    return device_info(job->target->device)->dtype;
}

static void lay_out_states(States *states, const Job *job, DType type) {
    const TraceSet *traces = job->traces;
    *states = (States){.first_rows = NEW(size_t, traces->count + 1),
                       .row_bytes = job->target->config.hidden * dtype_size(type)};
    for (size_t i = 0; i < traces->count; i++) {
        states->first_rows[i + 1] = states->first_rows[i] + trace_state_count(&traces->items[i]);
    }
    states->bytes = states->first_rows[traces->count] * states->row_bytes;
}

bool states_allocate(States *states, const Job *job, Error *err) {
    lay_out_states(states, job, device_type(job));
    states->data = try_allocate(states->bytes + sizeof(Checksum), 1, err);
    return states->data || error_prefix(err, "the target's states (scan fewer traces at a time)");
}

void states_free(States *states) {
    if (states->mapped) {
        munmap(states->data, states->bytes + sizeof(Checksum));
    } else {
        free(states->data);
    }
    free(states->first_rows);
    *states = (States){0};
}

static char *file_for(const Job *job, DType type, Error *err) {
    Digest inputs[2] = {[1] = traces_digest(job->traces)};
    if (!model_arithmetic_digest(job->target, &inputs[0], err)) return NULL;
    return string_format("%s/%s.%s.states", job->engine.states,
                         digest_of(inputs, sizeof inputs).hex,
                         type == DTYPE_FP32 ? "fp32" : "bf16");
}

bool states_save(States *states, const Job *job, Error *err) {
    char *path = file_for(job, device_type(job), err);
    Checksum checksum = hash_bytes(states->data, states->bytes);
    memcpy(states->data + states->bytes, &checksum, sizeof checksum);
    bool ok = path && file_write(path, states->data, states->bytes + sizeof checksum, err);
    free(path);
    return ok;
}

static bool map_file(States *states, const char *path, Error *err) {
    size_t size = states->bytes + sizeof(Checksum);
    struct stat status = {0};
    int file = open(path, O_RDONLY | O_CLOEXEC);
    bool opened = file >= 0 && fstat(file, &status) == 0;
    bool whole = opened && (size_t)status.st_size == size;
    void *data = whole ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0) : NULL;
    int cause = errno;
    if (file >= 0) close(file);
    if (!opened || data == MAP_FAILED) return error_input(err, "%s: %s", path, strerror(cause));
    if (data) {
        states->data = data;
        states->mapped = true;
        Checksum checksum = hash_bytes(data, states->bytes);
        if (memcmp(states->data + states->bytes, &checksum, sizeof checksum) == 0) return true;
    }
    return error_input(err, "%s: the saved states are damaged; remove the file and scan again",
                       path);
}

static bool read_type(States *states, const Job *job, DType type, Error *err) {
    char *path = file_for(job, type, err);
    bool ok = path != NULL;
    if (ok && file_exists(path)) {
        lay_out_states(states, job, type);
        ok = map_file(states, path, err);
    }
    free(path);
    return ok;
}

bool states_read(States *states, const Job *job, Error *err) {
    return read_type(states, job, device_type(job), err);
}

static DType other_type(const Job *job) {
    return device_type(job) == DTYPE_FP32 ? DTYPE_BF16 : DTYPE_FP32;
}

static bool none_saved(const Job *job, Error *err) {
    return error_input(err,
                       "%s: no saved states of this model and these traces; run mode = scan with "
                       "the same `states` first",
                       job->engine.states);
}

bool states_read_any(States *states, const Job *job, Error *err) {
    if (!states_read(states, job, err)) return false;
    if (states->data) return true;
    States other = {0};
    DType from = other_type(job), to = device_type(job);
    bool ok = read_type(&other, job, from, err) && (other.data || none_saved(job, err)) &&
              states_allocate(states, job, err);
    for (size_t i = 0; ok && i < other.bytes / dtype_size(from); i++) {
        store_from_float(states->data, to, i, load_as_float(other.data, from, i));
    }
    states_free(&other);
    return ok;
}

bool states_check_saved(const Job *job, Error *err) {
    const DType types[] = {DTYPE_FP32, DTYPE_BF16};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        char *path = file_for(job, types[i], err);
        if (!path) return false;
        bool found = file_exists(path);
        free(path);
        if (found) return true;
    }
    return none_saved(job, err);
}
