#include "traces/request.h"

#include "base/io/cells.h"
#include "traces/format.h"

#include <limits.h>
#include <math.h>
#include <string.h>

// 2^25 bits and 4 probes: of a million distinct ids, about 30 get a suffix that they did not need.
enum { FILTER_BITS = 1 << 25, FILTER_PROBES = 4 };

typedef enum { CELL_TEXT, CELL_COUNT, CELL_REAL, CELL_LIST } CellKind;

static const struct {
    const char *name;
    CellKind kind;
} members[] = {
    {"id", CELL_TEXT},
    {"custom_id", CELL_TEXT},
    {"question_id", CELL_TEXT},
    {"request_id", CELL_TEXT},
    {"conversation_id", CELL_TEXT},
    {"task_id", CELL_TEXT},
    {"category", CELL_TEXT},
    {"system", CELL_TEXT},
    {"prompt", CELL_TEXT},
    {"question", CELL_TEXT},
    {"problem", CELL_TEXT},
    {"text", CELL_TEXT},
    {"instruction", CELL_TEXT},
    {"input", CELL_TEXT},
    {"context", CELL_TEXT},
    {"completion", CELL_TEXT},
    {"response", CELL_TEXT},
    {"output", CELL_TEXT},
    {"temperature", CELL_REAL},
    {"top_p", CELL_REAL},
    {"top_k", CELL_REAL},
    {"min_p", CELL_REAL},
    {"repetition_penalty", CELL_REAL},
    {"frequency_penalty", CELL_REAL},
    {"presence_penalty", CELL_REAL},
    {"max_tokens", CELL_COUNT},
    {"max_new_tokens", CELL_COUNT},
    {"max_completion_tokens", CELL_COUNT},
    {"stop", CELL_LIST},
    {"stop_token_ids", CELL_LIST},
    {"prompt_token_ids", CELL_LIST},
    {"turns", CELL_LIST},
    {"messages", CELL_LIST},
};

static json_t *cell_as_json(CsvCell *cell, CellKind kind, Error *err) {
    int count;
    double real;
    if (kind == CELL_COUNT) return cell_count(cell, &count, err) ? json_integer(count) : NULL;
    if (kind == CELL_REAL) return cell_real(cell, &real, err) ? json_real(real) : NULL;
    json_t *list = kind == CELL_LIST ? json_loads(json_string_value(cell->value), 0, NULL) : NULL;
    return list ? list : json_incref((json_t *)cell->value);
}

json_t *request_respell(const json_t *record, char delimiter, Error *err) {
    json_t *copy = json_copy((json_t *)record);
    for (size_t i = 0; json_is_object(copy) && i < COUNT_OF(members); i++) {
        CsvCell cell = {.name = members[i].name,
                        .value = field(record, members[i].name),
                        .delimiter = delimiter};
        if (!cell.value) cell.value = column_value(record, cell.name);
        if (!cell.value) continue;
        json_t *value = cell_as_json(&cell, delimiter && err ? members[i].kind : CELL_TEXT, err);
        if (json_object_set_new(copy, cell.name, value) == 0) continue;
        json_decref(copy);
        return NULL;
    }
    return copy;
}

bool request_names(const json_t *record, Trace *trace, Error *err) {
    const char *id = FIELD_AMONG(record, "custom_id", "question_id", "id", "request_id", "rid",
                                 "conversation_id", "task_id");
    return (trace->id || field_name(record, id, &trace->id, err)) &&
           (trace->category || field_name(record, "category", &trace->category, err));
}

bool request_sampling(const json_t *record, Trace *trace, Error *err) {
    const json_t *nested = field(record, "sampling_params");
    Trace given = trace_empty();
    if (!trace_read_sampling(&given, json_is_object(nested) ? nested : record, err)) return false;
    if (isnan(trace->temperature)) trace->temperature = given.temperature;
    if (isnan(trace->top_p)) trace->top_p = given.top_p;
    if (trace->top_k == 0) trace->top_k = given.top_k;
    return true;
}

const char *request_ids_key(const json_t *request) {
    const char *key = FIELD_AMONG(request, "prompt_token_ids", "input_ids");
    return key || !json_is_number(json_array_get(field(request, "prompt"), 0)) ? key : "prompt";
}

bool request_plain_prompt(Codec *codec, const json_t *request, IntList *ids, Error *err) {
    const char *key = request_ids_key(request);
    if (key) return field_ints(request, key, ids, err);
    const json_t *text = field(request, "prompt");
    if (!json_is_string(text)) return true;
    if (json_string_length(text) == 0) return error_input(err, "the prompt is empty");
    return codec_text(codec, text, true, ids, err);
}

// Also adds it.
static bool may_be_known(IdFilter *filter, const char *id) {
    if (!filter->bits) filter->bits = NEW(uint8_t, FILTER_BITS / 8);
    uint64_t hash = hash_bytes(id, strlen(id)), step = hash >> 32 | 1;
    bool known = true;
    for (int i = 0; i < FILTER_PROBES; i++, hash += step) {
        uint8_t *byte = &filter->bits[hash % FILTER_BITS / 8], bit = 1 << hash % 8;
        known = known && (*byte & bit);
        *byte |= bit;
    }
    return known;
}

// The user's own ids may end with "#N" too, so each new suffix is above any that was seen.
void trace_name(Trace *trace, const char *base, int part, IdFilter *filter) {
    char *id = part ? string_format("%s/%d", base, part) : string_copy(base);
    const char *mark = strrchr(id, '#');
    long long suffix = mark ? strtoll(mark + 1, NULL, 10) : 0;
    free(trace->id);
    if (may_be_known(filter, id)) {
        trace->id = string_format("%s#%lld", id, ++filter->highest_suffix);
        may_be_known(filter, trace->id);
        free(id);
        return;
    }
    if (suffix > filter->highest_suffix && suffix < LLONG_MAX / 2) filter->highest_suffix = suffix;
    trace->id = id;
}

void id_filter_free(IdFilter *filter) {
    free(filter->bits);
    *filter = (IdFilter){0};
}
