// Drafts that another program wrote down for every position. docs/drafters.md has the format.
#include "base/io/fields.h"
#include "base/io/reader.h"
#include "sim/spec/drafters/drafter.h"

#include <string.h>

// The proposal after output token i is tokens[ends[i - 1] .. ends[i]).
typedef struct {
    IntList tokens, ends;
    size_t line; // 0 until it is read
} Proposals;

typedef struct {
    Drafter drafter;
    Proposals *by_trace;
    size_t count;
} RecordedDrafts;

static bool add_proposal(Proposals *proposals, const json_t *list, int vocabulary, Error *err) {
    if (!json_is_array(list) && !json_is_null(list)) return error_input(err, "is not a list");
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *value = json_array_get(list, i);
        double token = json_number_value(value);
        if (!json_is_number(value) || token < 0 || token >= vocabulary || token != (int)token) {
            return error_input(err, "draft %zu is not a token from 0 to %d", i, vocabulary - 1);
        }
        if (i < MAX_DRAFT_LENGTH) int_list_add(&proposals->tokens, (int32_t)token);
    }
    int_list_add(&proposals->ends, (int32_t)proposals->tokens.count);
    return true;
}

static bool read_proposals(Proposals *proposals, const json_t *record, const Trace *trace,
                           int vocabulary, Error *err) {
    const json_t *drafts = field(record, "drafts");
    if (!json_is_array(drafts)) return error_input(err, "\"drafts\" must be a list of lists");
    size_t given = json_array_size(drafts), outputs = trace->length - trace->prompt_length;
    // Any other length means that the positions are counted differently, or from another text.
    if (given != outputs && given + 1 != outputs) {
        return error_input(
            err,
            "\"drafts\" has %zu lists, but the trace has %zu output tokens: give one "
            "list for each, which may be empty",
            given, outputs);
    }
    for (size_t i = 0; i < given; i++) {
        if (!add_proposal(proposals, json_array_get(drafts, i), vocabulary, err)) {
            return error_prefix(err, "drafts[%zu]", i);
        }
    }
    return true;
}

static bool read_record(RecordedDrafts *recording, const DrafterSetup *setup, const json_t *indices,
                        const json_t *record, size_t line, Error *err) {
    char *id = NULL;
    if (!field_name(record, "id", &id, err)) return false;
    if (!id) return error_input(err, "the record has no \"id\"");
    int64_t index = json_int_or(indices, id, -1);
    free(id);
    if (index < 0) return true; // a trace that this run does not select
    Proposals *proposals = &recording->by_trace[index];
    if (proposals->line) return error_input(err, "line %zu has the same id", proposals->line);
    proposals->line = line;
    return read_proposals(proposals, record, &setup->traces->items[index],
                          setup->target->config.vocabulary, err);
}

static bool read_file(RecordedDrafts *recording, const DrafterSetup *setup, Error *err) {
    json_t *indices = json_object(), *record = NULL;
    for (size_t i = 0; i < recording->count; i++) {
        json_put_int(indices, setup->traces->items[i].id, (int64_t)i);
    }
    Reader reader = {0};
    bool ok = reader_open(&reader, setup->spec->drafts, err);
    while (ok && reader_json(&reader, &record, err)) {
        ok = read_record(recording, setup, indices, record, reader.line, err) ||
             reader_blame(&reader, err);
        json_decref(record);
    }
    ok = ok && !reader.failed;
    reader_close(&reader);
    json_decref(indices);
    return ok;
}

static void close_recording(Drafter *drafter) {
    RecordedDrafts *recording = (RecordedDrafts *)drafter;
    for (size_t i = 0; i < recording->count; i++) {
        int_list_free(&recording->by_trace[i].tokens);
        int_list_free(&recording->by_trace[i].ends);
    }
    free(recording->by_trace);
}

static const char *conflict(const SpecOptions *spec) {
    return !spec->drafts || !*spec->drafts ? "drafter = recorded needs drafts = FILE" : NULL;
}

static bool open_recording(Drafter *drafter, Error *err) {
    const DrafterSetup *setup = &drafter->setup;
    const TraceSet *traces = setup->traces;
    RecordedDrafts *recording = (RecordedDrafts *)drafter;
    recording->by_trace = NEW(Proposals, traces->count);
    recording->count = traces->count;
    bool ok = read_file(recording, setup, err);
    for (size_t i = 0; ok && i < traces->count; i++) {
        if (recording->by_trace[i].line) continue;
        ok = error_input(err, "%s: no drafts for the trace on line %zu of %s", setup->spec->drafts,
                         traces->items[i].line, traces_name(traces));
    }
    return ok;
}

static int look_up(const Drafter *drafter, const History *history, int limit, int32_t *drafts) {
    const Proposals *proposals = &((const RecordedDrafts *)drafter)->by_trace[history->trace];
    size_t index = history->position - history->prompt_length;
    if (index >= proposals->ends.count) return 0;
    int start = index ? proposals->ends.items[index - 1] : 0;
    int count = min_int(limit, proposals->ends.items[index] - start);
    if (count) memcpy(drafts, proposals->tokens.items + start, count * sizeof *drafts);
    return count;
}

const DrafterType recorded_drafter = {.name = "recorded",
                                      .traits = TRAIT_FILE,
                                      .size = sizeof(RecordedDrafts),
                                      .conflict = conflict,
                                      .open = open_recording,
                                      .close = close_recording,
                                      .look_up = look_up};
