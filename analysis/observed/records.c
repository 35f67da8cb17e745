// Acceptance counts in JSON: specsim's own, vLLM's and SGLang's.
#include "analysis/observed/observed.h"

#include <math.h>

// Where a record may keep its counts and its id.
enum { PLACES = 4 };
typedef struct {
    const json_t *objects[PLACES];
} Places;

static Places places_of(const json_t *record) {
    const json_t *choice = json_array_get(json_object_get(record, "choices"), 0);
    return (Places){{record,
                     json_object_get(json_object_get(record, "metrics"), "speculative_decoding"),
                     json_object_get(record, "meta_info"), json_object_get(choice, "meta_info")}};
}

static const json_t *find(const Places *places, const char *key) {
    for (int i = 0; i < PLACES; i++) {
        const json_t *value = json_object_get(places->objects[i], key);
        if (value && !json_is_null(value)) return value;
    }
    return NULL;
}

static bool is_within(const json_t *value, double limit) {
    return json_is_number(value) && json_number_value(value) >= 0 &&
           json_number_value(value) <= limit;
}

static char *id_of(const Places *places) {
    static const char *const keys[] = {"custom_id", "id", "request_id", "rid"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const json_t *id = find(places, keys[i]);
        if (json_is_string(id)) return string_copy(json_string_value(id));
        if (json_is_integer(id)) return string_format("%lld", (long long)json_integer_value(id));
    }
    return NULL;
}

static const struct {
    const char *key, *format;
    CountsKind kind;
} request_fields[] = {
    {"accepted_per_round", "accepted counts per round", COUNTS_BY_ROUND},
    {"per_step_accepted", "vLLM's per-request metrics", COUNTS_BY_ROUND},
    {"acceptance_histogram", "vLLM's per-request metrics", COUNTS_HISTOGRAM},
    {"spec_correct_drafts_histogram", "SGLang's meta_info", COUNTS_HISTOGRAM},
    {"spec_accept_histogram", "SGLang's meta_info", COUNTS_HISTOGRAM},
    {"spec_verify_ct", "SGLang's meta_info", COUNTS_ROUNDS_ONLY},
};

static bool read_counts(const json_t *value, ObservedRequest *request, Error *err) {
    bool is_list = request->kind != COUNTS_ROUNDS_ONLY;
    if (is_list && !json_is_array(value)) return error_input(err, "expected a list");
    request->count = is_list ? json_array_size(value) : 1;
    if (request->kind == COUNTS_HISTOGRAM && request->count > MAX_OBSERVED_DRAFTS + 1) {
        return error_input(err, "more than the limit of %d drafts a round", MAX_OBSERVED_DRAFTS);
    }
    int limit = request->kind == COUNTS_BY_ROUND ? MAX_OBSERVED_DRAFTS + 1 : INT32_MAX;
    request->counts = NEW(int32_t, request->count + 1);
    for (size_t i = 0; i < request->count; i++) {
        const json_t *item = is_list ? json_array_get(value, i) : value;
        if (!is_within(item, limit) || json_number_value(item) != floor(json_number_value(item))) {
            return error_input(err, "expected whole numbers from 0 to %d", limit);
        }
        request->counts[i] = (int32_t)json_number_value(item);
    }
    return true;
}

static bool add_request(Observed *observed, const Places *places, size_t row, size_t line,
                        Error *err) {
    const char *key = request_fields[row].key;
    ObservedRequest request = {.id = id_of(places), .kind = request_fields[row].kind, .line = line};
    bool ok = read_counts(find(places, key), &request, err) || error_prefix(err, "%s", key);
    if (ok) observed_add_request(observed, &request);
    free(request.id);
    free(request.counts);
    const json_t *stated = find(places, "num_spec_tokens");
    if (is_within(stated, MAX_OBSERVED_DRAFTS)) {
        observed->draft_length = (int)json_number_value(stated);
    }
    observed->format = request_fields[row].format;
    return ok;
}

typedef struct {
    const char *format, *drafts, *draft_tokens, *accepted, *positions;
    bool as_shares;
} TotalsFields;

static const TotalsFields totals_fields[] = {
    {"totals", "num_drafts", "num_draft_tokens", "num_accepted_tokens", "accepted_per_position",
     false},
    {"vLLM's benchmark result", "spec_decode_num_drafts", "spec_decode_draft_tokens",
     "spec_decode_accepted_tokens", "spec_decode_per_position_acceptance_rates", true},
};

static bool read_count(const json_t *record, const char *key, double *count, Error *err) {
    const json_t *value = json_object_get(record, key);
    *count = json_number_value(value);
    return !value || is_within(value, MAX_OBSERVED_COUNT) ||
           error_input(err, "%s: expected a count", key);
}

static bool read_totals(const json_t *record, const TotalsFields *fields, Totals *totals,
                        Error *err) {
    const json_t *positions = json_object_get(record, fields->positions);
    if (!read_count(record, fields->drafts, &totals->drafts, err) ||
        !read_count(record, fields->draft_tokens, &totals->draft_tokens, err) ||
        !read_count(record, fields->accepted, &totals->accepted, err)) {
        return false;
    }
    if (!json_array_size(positions) && !json_object_get(record, fields->accepted)) {
        return error_input(err, "%s needs %s or the list %s", fields->drafts, fields->accepted,
                           fields->positions);
    }
    if (json_array_size(positions) > COUNT_OF(totals->at)) {
        return error_input(err, "more than the limit of %d positions", MAX_OBSERVED_DRAFTS);
    }
    for (; (size_t)totals->positions < json_array_size(positions); totals->positions++) {
        const json_t *item = json_array_get(positions, (size_t)totals->positions);
        if (!is_within(item, fields->as_shares ? 1 : MAX_OBSERVED_COUNT)) {
            return error_input(err, "%s: expected %s", fields->positions,
                               fields->as_shares ? "shares from 0 to 1" : "counts");
        }
        totals->at[totals->positions] =
            round(json_number_value(item) * (fields->as_shares ? totals->drafts : 1));
    }
    return true;
}

static bool check_first(const Observed *observed, Error *err) {
    return !observed->format ||
           error_input(err, "totals must be the only counts in a file; keep those of one run");
}

bool observed_add_json(Observed *observed, const json_t *record, size_t line, Error *err) {
    if (!json_is_object(record)) return error_input(err, "expected a JSON object");
    Places places = places_of(record);
    for (size_t i = 0; i < COUNT_OF(request_fields); i++) {
        if (!find(&places, request_fields[i].key)) continue;
        return (observed->count || check_first(observed, err)) &&
               add_request(observed, &places, i, line, err);
    }
    for (size_t i = 0; i < COUNT_OF(totals_fields); i++) {
        if (!json_object_get(record, totals_fields[i].drafts)) continue;
        if (!check_first(observed, err)) return false;
        observed->format = totals_fields[i].format;
        return read_totals(record, &totals_fields[i], &observed->totals, err);
    }
    const json_t *length = find(&places, "accept_length");
    if (json_is_number(length)) {
        if (!check_first(observed, err)) return false;
        observed->format = "SGLang's benchmark result";
        observed->totals.length = json_number_value(length);
    } else {
        observed->without_counts++;
    }
    return true;
}
