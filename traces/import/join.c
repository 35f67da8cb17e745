// Joins requests to results that come in any order, in any of the files. Only an index of the
// requests stays in memory. Traces come in the order of the results.
#include "traces/import/importer.h"

#include <string.h>

typedef struct {
    Place place;
    const Importer *importer; // of a result
    const char *key;          // the member that joins; a literal
} Half;

static char *index_key(const json_t *record, const char *key, Error *err) {
    char *value = NULL;
    if (!field_name(record, key, &value, err)) return NULL;
    char *both = string_format("%s \"%s\"", key, value);
    free(value);
    return both;
}

bool join_add_request(Import *import, const json_t *record, const char *key, Error *err) {
    char *name = index_key(record, key, err);
    if (!name) return false;
    import->ambiguous = json_object_get(import->request_offsets, name) != NULL;
    bool ok = !import->ambiguous ||
              error_input(err, "a second request has the %.200s, so results cannot be joined to it",
                          name);
    if (ok) json_put_int(import->request_offsets, name, import->requests.size);
    free(name);
    Half half = {.place = import->place, .key = key};
    return ok && spool_add(&import->requests, &half, sizeof half, record, err);
}

bool join_add_result(Import *import, const Importer *importer, const json_t *record,
                     const char *key, Error *err) {
    Half half = {.place = import->place, .importer = importer, .key = key};
    return spool_add(&import->results, &half, sizeof half, record, err);
}

// Leaves `request` NULL where there is none.
static bool find_request(Import *import, const json_t *result, const char *key, json_t **request,
                         Error *err) {
    char *name = index_key(result, key, err);
    if (!name) return false;
    json_t *entry = json_object_get(import->request_offsets, name);
    free(name);
    if (!entry) return true;
    int64_t offset = json_integer_value(entry);
    if (offset < 0) offset = -1 - offset;
    json_integer_set(entry, -1 - offset);
    Half half;
    *request = spool_read(&import->requests, &offset, &half, sizeof half, err);
    return *request != NULL;
}

static bool join_results(Import *import, Error *err) {
    for (int64_t offset = 0; offset < import->results.size;) {
        Half half;
        json_t *result = spool_read(&import->results, &offset, &half, sizeof half, err),
               *request = NULL;
        if (!result) return false;
        import->place = half.place;
        bool ok = find_request(import, result, half.key, &request, err);
        LoggedExchange exchange = {.record = result, .request = request, .response = result};
        ok = ok && half.importer->convert_joined(import, &exchange, err);
        json_decref(request);
        json_decref(result);
        if (!ok && !import_skip(import, err)) return false;
    }
    return true;
}

static bool skip_unanswered(Import *import, Error *err) {
    const char *name;
    json_t *entry;
    json_object_foreach(import->request_offsets, name, entry) {
        int64_t offset = json_integer_value(entry);
        if (offset < 0) continue;
        Half half;
        json_t *request = spool_read(&import->requests, &offset, &half, sizeof half, err);
        if (!request) return false;
        json_decref(request);
        import->place = half.place;
        error_set(err, ERROR_INPUT,
                  "no result has the %.200s; give the file of results too, or generate outputs "
                  "with `specsim record`",
                  name);
        if (!import_skip(import, err)) return false;
    }
    return true;
}

bool join_finish(Import *import, Error *err) {
    return join_results(import, err) && skip_unanswered(import, err);
}
