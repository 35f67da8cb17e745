#include "traces/engine_counts.h"

#include "traces/format.h"

#include <string.h>

enum { LEVELS_SEARCHED = 5 };

typedef struct {
    const char *mark; // a member that only such counts have
    const char *engine;
    const char *prefix; // of the members that belong to them
} CountsFormat;

static const CountsFormat formats[] = {
    {"per_step_accepted", "vllm", ""},
    {"num_spec_tokens", "vllm", ""},
    {"num_spec_steps", "vllm", ""},
    {"spec_verify_ct", "sglang", "spec_"},
};

static const json_t *find(const json_t *value, int levels, const CountsFormat **format) {
    if (json_array_size(value) == 1) value = json_array_get(value, 0);
    for (*format = formats; *format < formats + COUNT_OF(formats); ++*format) {
        if (field(value, (*format)->mark)) return value;
    }
    const char *key;
    json_t *member;
    json_object_foreach((json_t *)value, key, member) {
        const json_t *found = levels > 1 ? find(member, levels - 1, format) : NULL;
        if (found) return found;
    }
    return NULL;
}

bool engine_counts_read(Trace *trace, const json_t *holder, Error *err) {
    const CountsFormat *format;
    const json_t *found = find(holder, LEVELS_SEARCHED, &format);
    if (!found || field(trace->engine_report, "engine_counts")) return true;
    json_t *counts = json_object(), *member;
    const char *key;
    json_object_foreach((json_t *)found, key, member) {
        // Counts may lie loose in a record, beside its tokens and text.
        bool is_count = json_is_number(member) || (json_is_array(member) && !strstr(key, "_ids") &&
                                                   json_is_number(json_array_get(member, 0)));
        if (is_count && string_starts_with(key, format->prefix))
            json_object_set(counts, key, member);
    }
    trace_report(trace, "engine", json_string(format->engine));
    trace_report(trace, "engine_counts", counts);
    return trace_read_rounds(trace, found, "per_step_accepted", err);
}
