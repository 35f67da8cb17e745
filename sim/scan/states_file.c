// A safetensors file whose last two tensors are the states and a checksum of all before it. The job
// knows the states' size, so reading needs no header.
#include "sim/scan/states_file.h"

#include "base/io/writer.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { ALIGNMENT = 64 }; // of the states in the file

typedef uint64_t Checksum;

static Checksum checksum_of(const char *lead, size_t lead_bytes, const char *states, size_t bytes) {
    return hash_bytes(states, bytes) + (lead_bytes ? hash_bytes(lead, lead_bytes) : 0);
}

// What comes before the states.
typedef struct {
    json_t *header;
    Text data;
    size_t end; // of the tensors that the header lists
} Lead;

// `columns` is 0 for a vector.
static void list_tensor(Lead *lead, const char *name, const char *type, size_t rows, size_t columns,
                        size_t bytes) {
    json_t *shape = json_pack(columns ? "[II]" : "[I]", (json_int_t)rows, (json_int_t)columns);
    json_object_set_new(lead->header, name,
                        json_pack("{sssos[II]}", "dtype", type, "shape", shape, "data_offsets",
                                  (json_int_t)lead->end,
                                  (json_int_t)lead->end + (json_int_t)bytes));
    lead->end += bytes;
}

// Lists what was appended to the data since the last tensor.
static void end_vector(Lead *lead, const char *name, const char *type, size_t item_bytes) {
    size_t bytes = lead->data.length - lead->end;
    list_tensor(lead, name, type, bytes / item_bytes, 0, bytes);
}

static void append_aligned_json(Text *out, const json_t *value) {
    char *json = json_dumps(value, JSON_COMPACT);
    text_append(out, json ? json : "");
    while (out->length % ALIGNMENT) text_append(out, " ");
    free(json);
}

static void add_tokens(Lead *lead, const char *name, int ahead, const States *states,
                       const TraceSet *traces) {
    for (size_t i = 0; i < traces->count; i++) {
        size_t rows = states->first_rows[i + 1] - states->first_rows[i];
        text_append_bytes(&lead->data, (const char *)(traces->items[i].tokens + ahead),
                          rows * sizeof(int32_t));
    }
    end_vector(lead, name, "I32", sizeof(int32_t));
}

static void add_norm_weight(Lead *lead, const Model *target) {
    size_t bytes = target->config.hidden * sizeof(float);
    char *weight = NEW(char, bytes);
    device_download(target->device, weight, target->final_gain, bytes);
    device_wait(target->device);
    text_append_bytes(&lead->data, weight, bytes);
    end_vector(lead, "norm_weight", "F32", sizeof(float));
    free(weight);
}

static void add_traces(Lead *lead, const States *states, const TraceSet *traces) {
    json_t *list = json_array();
    for (size_t i = 0; i < traces->count; i++) {
        const Trace *trace = &traces->items[i];
        json_t *entry = json_object();
        json_put_text(entry, "id", trace->id);
        json_put_text(entry, "category", trace->category);
        json_put_int(entry, "prompt_length", trace->prompt_length);
        json_put_int(entry, "first_row", (int64_t)states->first_rows[i]);
        json_put_int(entry, "rows", (int64_t)(states->first_rows[i + 1] - states->first_rows[i]));
        json_put_real(entry, "temperature", isnan(trace->temperature) ? 0 : trace->temperature);
        json_put_real(entry, "top_p", isnan(trace->top_p) ? 1 : trace->top_p);
        json_put_int(entry, "top_k", trace->top_k);
        json_array_append_new(list, entry);
    }
    append_aligned_json(&lead->data, list);
    end_vector(lead, "traces", "U8", 1);
    json_decref(list);
}

static void describe_text(Lead *lead, const States *states, const Job *job) {
    Text epsilon = {0};
    text_printf(&epsilon, "%.7g", job->target->config.norm_epsilon);
    json_object_set_new(lead->header, "__metadata__",
                        json_pack("{ss}", "norm_epsilon", text_string(&epsilon)));
    text_free(&epsilon);
    add_tokens(lead, "token_ids", 0, states, job->traces);
    add_tokens(lead, "next_token_ids", 1, states, job->traces);
    add_norm_weight(lead, job->target);
    add_traces(lead, states, job->traces);
}

static Text lead_of(const States *states, const StatePlane *plane, const Job *job) {
    const Model *target = job->target;
    Lead lead = {.header = json_object()};
    if (plane->tap == target->config.layers) describe_text(&lead, states, job);
    list_tensor(&lead, "residual",
                device_info(target->device)->dtype == DTYPE_FP32 ? "F32" : "BF16",
                states->first_rows[job->traces->count], target->config.hidden, states->bytes);
    list_tensor(&lead, "checksum", "U8", sizeof(Checksum), 0, sizeof(Checksum));

    Text bytes = {0};
    uint64_t header_length = 0;
    text_append_bytes(&bytes, (const char *)&header_length, sizeof header_length);
    append_aligned_json(&bytes, lead.header);
    header_length = bytes.length - sizeof header_length;
    memcpy(bytes.data, &header_length, sizeof header_length);
    text_append_bytes(&bytes, text_string(&lead.data), lead.data.length);
    text_free(&lead.data);
    json_decref(lead.header);
    return bytes;
}

bool states_file_write(const char *path, const States *states, const StatePlane *plane,
                       const Job *job, Error *err) {
    Text lead = lead_of(states, plane, job);
    Checksum checksum = checksum_of(lead.data, lead.length, plane->data, states->bytes);
    Writer writer = {0};
    bool ok = device_check(job->target->device, err) && writer_open(&writer, path, err) &&
              writer_add(&writer, lead.data, lead.length, err) &&
              writer_add(&writer, plane->data, states->bytes, err) &&
              writer_add(&writer, (const char *)&checksum, sizeof checksum, err) &&
              writer_finish(&writer, err);
    writer_close(&writer);
    text_free(&lead);
    return ok;
}

bool states_file_map(const char *path, size_t bytes, StatePlane *plane, Error *err) {
    struct stat status = {0};
    int file = open(path, O_RDONLY | O_CLOEXEC);
    bool opened = file >= 0 && fstat(file, &status) == 0;
    size_t size = (size_t)status.st_size, least = bytes + sizeof(Checksum);
    char *start =
        opened && size >= least ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0) : NULL;
    int cause = errno;
    if (file >= 0) close(file);
    if (!opened || start == MAP_FAILED) return error_input(err, "%s: %s", path, strerror(cause));
    if (start) {
        plane->lead_bytes = size - least;
        plane->data = start + plane->lead_bytes;
        plane->mapped = true;
        Checksum checksum = checksum_of(start, plane->lead_bytes, plane->data, bytes);
        if (memcmp(plane->data + bytes, &checksum, sizeof checksum) == 0) return true;
    }
    return error_input(err, "%s: the saved states are damaged; remove the file and scan again",
                       path);
}

void states_file_unmap(const StatePlane *plane, size_t bytes) {
    munmap(plane->data - plane->lead_bytes, plane->lead_bytes + bytes + sizeof(Checksum));
}
