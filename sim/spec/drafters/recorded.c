// Drafts that another program wrote down for every position. docs/drafters.md has the format.
#include "base/io/fields.h"
#include "base/io/reader.h"
#include "sim/spec/drafters/drafter.h"

#include <math.h>
#include <string.h>

typedef enum { ODDS_CONFIDENCE, ODDS_RECORDED, ODDS_KINDS } OddsKind;

static const char *const odds_fields[ODDS_KINDS] = {"probabilities", "recorded_probabilities"};

// The proposal after output token i is tokens[ends[i - 1] .. ends[i]).
typedef struct {
    IntList tokens, ends;
    float *odds[ODDS_KINDS]; // by token, where the file has them
    size_t line;             // 0 until it is read
} Proposals;

typedef struct {
    Drafter drafter;
    Proposals *by_trace;
    size_t count;
    const Proposals *first; // to have a draft; the others must have the same odds
} RecordedDrafts;

static int start_of(const Proposals *proposals, size_t index) {
    return index ? proposals->ends.items[index - 1] : 0;
}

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

// Any other length means that the positions are counted differently, or from another text.
static bool check_list_count(size_t given, const Trace *trace, Error *err) {
    size_t length = trace->length, outputs = length - trace->prompt_length;
    if (given == outputs || given + 1 == outputs) return true;
    const char *hint = "";
    if (given == length || given + 1 == length) hint = ". Leave out the prompt's positions";
    if (given == outputs + 1) hint = ". If the first follows the prompt's last token, leave it out";
    return error_input(err,
                       "\"drafts\" has %zu lists, but the trace has %zu output tokens: give one "
                       "list for each, which may be empty%s",
                       given, outputs, hint);
}

static bool read_proposals(Proposals *proposals, const json_t *drafts, const Trace *trace,
                           int vocabulary, Error *err) {
    if (!json_is_array(drafts)) return error_input(err, "\"drafts\" must be a list of lists");
    if (!check_list_count(json_array_size(drafts), trace, err)) return false;
    for (size_t i = 0; i < json_array_size(drafts); i++) {
        if (!add_proposal(proposals, json_array_get(drafts, i), vocabulary, err)) {
            return error_prefix(err, "drafts[%zu]", i);
        }
    }
    return true;
}

static bool read_odds_list(float *odds, const json_t *list, size_t drafts, Error *err) {
    if (json_array_size(list) != drafts)
        return error_input(err, "must be a list of %zu, one for each draft", drafts);
    for (size_t i = 0; i < drafts; i++) {
        const json_t *value = json_array_get(list, i);
        double share = json_number_value(value);
        if (!json_is_number(value) || share < 0 || share > 1) {
            return error_input(err, "value %zu is not a probability from 0 to 1%s", i,
                               share < 0 ? "; is it a logarithm?" : "");
        }
        if (i < MAX_DRAFT_LENGTH) odds[i] = (float)share;
    }
    return true;
}

static bool read_odds(Proposals *proposals, OddsKind kind, const json_t *record, Error *err) {
    const char *name = odds_fields[kind];
    const json_t *lists = field(record, name), *drafts = field(record, "drafts");
    if (!lists) return true;
    size_t count = json_array_size(drafts);
    if (!json_is_array(lists) || json_array_size(lists) != count)
        return error_input(err, "\"%s\" must have %zu lists, as \"drafts\" has", name, count);
    float *odds = proposals->odds[kind] = NEW(float, proposals->tokens.count + 1);
    for (size_t i = 0; i < count; i++) {
        if (!read_odds_list(odds + start_of(proposals, i), json_array_get(lists, i),
                            json_array_size(json_array_get(drafts, i)), err))
            return error_prefix(err, "%s[%zu]", name, i);
    }
    return true;
}

static bool check_like_first(RecordedDrafts *recording, const Proposals *proposals, Error *err) {
    if (proposals->tokens.count == 0) return true;
    if (!recording->first) recording->first = proposals;
    for (OddsKind kind = 0; kind < ODDS_KINDS; kind++) {
        if (!proposals->odds[kind] == !recording->first->odds[kind]) continue;
        return error_input(err, "it %s \"%s\", unlike line %zu; give them for all traces or none",
                           proposals->odds[kind] ? "has" : "lacks", odds_fields[kind],
                           recording->first->line);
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
    return read_proposals(proposals, field(record, "drafts"), &setup->traces->items[index],
                          setup->target ? setup->target->config.vocabulary : INT32_MAX, err) &&
           read_odds(proposals, ODDS_CONFIDENCE, record, err) &&
           read_odds(proposals, ODDS_RECORDED, record, err) &&
           check_like_first(recording, proposals, err);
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
        for (OddsKind kind = 0; kind < ODDS_KINDS; kind++) free(recording->by_trace[i].odds[kind]);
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
    drafter->needs.has_confidence = recording->first && recording->first->odds[ODDS_CONFIDENCE];
    drafter->needs.has_recorded_q = recording->first && recording->first->odds[ODDS_RECORDED];
    return ok;
}

static const Proposals *proposals_of(const Drafter *drafter, const History *history) {
    return &((const RecordedDrafts *)drafter)->by_trace[history->trace];
}

static HostOdds odds_of(const Drafter *drafter, const History *history) {
    const Proposals *proposals = proposals_of(drafter, history);
    int start = start_of(proposals, history->position - history->prompt_length);
    const float *confidence = proposals->odds[ODDS_CONFIDENCE], *q = proposals->odds[ODDS_RECORDED];
    return (HostOdds){confidence ? confidence + start : NULL, q ? q + start : NULL};
}

static int look_up(const Drafter *drafter, const History *history, int limit, int32_t *drafts) {
    if (drafter->setup.recycled) { // a script judges, so any drafts will do
        memcpy(drafts, history->tokens + history->position + 1, limit * sizeof *drafts);
        return limit;
    }
    const Proposals *proposals = proposals_of(drafter, history);
    size_t index = history->position - history->prompt_length;
    if (index >= proposals->ends.count) return 0;
    int start = start_of(proposals, index), count = 0;
    const float *confidence = odds_of(drafter, history).confidence;
    for (; count < limit && start + count < proposals->ends.items[index]; count++) {
        if (confidence && confidence[count] < (float)drafter->setup.spec->draft_confidence) break;
        drafts[count] = proposals->tokens.items[start + count];
    }
    return count;
}

// The share of the proposals whose first draft is the token so far from the one that it should be.
static double share_at_offset(const RecordedDrafts *recording, int offset, double *compared) {
    double equal = *compared = 0;
    for (size_t t = 0; t < recording->count; t++) {
        const Trace *trace = &recording->drafter.setup.traces->items[t];
        const Proposals *proposals = &recording->by_trace[t];
        for (int i = 0; trace->tokens && trace->prompt_length + i + 2 < trace->length; i++) {
            int start = start_of(proposals, i);
            if (start == proposals->ends.items[i]) continue;
            ++*compared;
            equal += proposals->tokens.items[start] ==
                     trace->tokens[trace->prompt_length + i + 1 + offset];
        }
    }
    return equal / fmax(*compared, 1);
}

// Drafts that are off by one position match far better next door, and by more than chance.
static void put_offset(const RecordedDrafts *recording, json_t *facts) {
    enum { TIMES_BETTER = 2, STANDARD_ERRORS = 3 };
    double compared, aligned = share_at_offset(recording, 0, &compared);
    double early = share_at_offset(recording, -1, &compared);
    double late = share_at_offset(recording, 1, &compared), best = fmax(early, late);
    if (best <= TIMES_BETTER * aligned ||
        best - aligned < STANDARD_ERRORS * sqrt((best + aligned) / compared))
        return;
    json_put_int(facts, "drafts_offset", early >= late ? -1 : 1);
    json_put_real(facts, "drafts_offset_share", best);
    json_put_real(facts, "drafts_aligned_share", aligned);
}

static void put_facts(const Drafter *drafter, json_t *facts) {
    json_put_int(facts, "drafts_have_probabilities", drafter->needs.has_confidence);
    json_put_int(facts, "drafts_have_recorded_probabilities", drafter->needs.has_recorded_q);
    put_offset((const RecordedDrafts *)drafter, facts);
}

const DrafterType recorded_drafter = {.name = "recorded",
                                      .traits = TRAIT_FILE,
                                      .size = sizeof(RecordedDrafts),
                                      .conflict = conflict,
                                      .open = open_recording,
                                      .close = close_recording,
                                      .look_up = look_up,
                                      .odds = odds_of,
                                      .put_facts = put_facts};
