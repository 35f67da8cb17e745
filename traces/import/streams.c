// Keeps each streamed response until its last chunk. Chunks of many may be interleaved.
#include "traces/import/chunks.h"
#include "traces/import/importer.h"

// A finished stream waits so many records for a chunk with its counts.
enum { PATIENCE = 1024 };

typedef struct OpenStream {
    const Importer *importer;
    Place place;              // of its first chunk
    json_t *record, *request; // of its first chunk; NULL once it is converted
    json_t *joined;
    size_t last_number, unreadable; // the import's counts at its latest chunk
    bool may_have_gap;
} OpenStream;

static char *stream_id(const LoggedExchange *exchange) {
    const json_t *const holders[] = {exchange->response, field(exchange->response, "meta_info"),
                                     exchange->record};
    char *id = NULL;
    Error unused;
    for (size_t i = 0; !id && i < COUNT_OF(holders); i++) {
        field_name(holders[i], FIELD_AMONG(holders[i], "id", "request_id", "custom_id"), &id,
                   &unused);
    }
    return id;
}

// The engine's count of tokens, where it gave one, tells whether a chunk is missing.
static bool check_whole(const OpenStream *stream, Error *err) {
    const json_t *choices = field(stream->joined, "choices");
    size_t ids = json_array_size(field(stream->joined, "output_ids"));
    for (size_t i = 0; i < json_array_size(choices); i++) {
        ids += json_array_size(field(json_array_get(choices, i), "token_ids"));
    }
    int64_t count =
        json_int_or(FIRST_FIELD(stream->joined, "usage", "meta_info"), "completion_tokens", 0);
    if (ids > 0 && (int64_t)ids < count) {
        return error_input(err, "a stream has %zu of its %lld tokens", ids, (long long)count);
    }
    return (ids > 0 && count > 0) || !stream->may_have_gap ||
           error_input(err, "a line within a stream is broken");
}

static void release(OpenStream *stream) {
    json_decref(stream->record);
    json_decref(stream->request);
    json_decref(stream->joined);
    *stream = (OpenStream){0};
}

static bool convert_stream(Import *import, OpenStream *stream, Error *err) {
    Place current = import->place;
    import->place = stream->place;
    chunks_end(stream->joined);
    // Where one record was all three, the joined one is.
    LoggedExchange exchange = {.record = stream->record ? stream->record : stream->joined,
                               .request = stream->record ? stream->request : stream->joined,
                               .response = stream->joined};
    bool ok = check_whole(stream, err) && stream->importer->convert(import, &exchange, err);
    import->report->cut_streams += ok && !response_is_finished(stream->joined);
    ok = ok || import_skip(import, err);
    import->place = current;
    import->stopped = !ok;
    release(stream);
    return ok;
}

// Converts the streams that are over, and closes up the rest.
static bool sweep(Import *import, bool all, Error *err) {
    Streams *streams = &import->streams;
    bool ok = true;
    size_t kept = 0;
    const char *id;
    json_t *index;
    void *next;
    json_object_foreach_safe(streams->indices, next, id, index) {
        OpenStream *stream = &streams->items[json_integer_value(index)];
        bool over = all || (response_is_finished(stream->joined) &&
                            stream->last_number + PATIENCE < import->place.number);
        if (ok && over) {
            ok = convert_stream(import, stream, err);
            json_object_del(streams->indices, id);
        } else {
            streams->items[kept] = *stream;
            json_integer_set(index, (json_int_t)kept++);
        }
    }
    streams->count = kept;
    streams->sweep_at = 2 * kept + PATIENCE;
    return ok;
}

static OpenStream *open_stream(Import *import, const Importer *importer, const char *id,
                               const LoggedExchange *exchange) {
    Streams *streams = &import->streams;
    if (!streams->indices) streams->indices = json_object();
    json_put_int(streams->indices, id, (int64_t)streams->count);
    streams->items =
        grow(streams->items, &streams->capacity, streams->count + 1, sizeof(OpenStream));
    OpenStream *stream = &streams->items[streams->count++];
    *stream = (OpenStream){.importer = importer,
                           .place = import->place,
                           .joined = json_object(),
                           .unreadable = import->unreadable};
    if (exchange->record != exchange->response) {
        stream->record = json_incref((json_t *)exchange->record);
        stream->request = json_incref((json_t *)exchange->request);
    }
    return stream;
}

static bool end_stream(Import *import, OpenStream *stream, const char *id, Error *err) {
    json_object_del(import->streams.indices, id);
    return convert_stream(import, stream, err);
}

// An id that comes again with an output that has ended is another request's.
static bool starts_anew(const OpenStream *stream, const json_t *chunk) {
    const json_t *choice = json_array_get(field(chunk, "choices"), 0);
    if (!field(chunk, "choices")) return response_is_finished(stream->joined);
    const json_t *earlier =
        json_array_get(field(stream->joined, "choices"), json_int_or(choice, "index", 0));
    return choice && field(earlier, "finish_reason");
}

static bool add_chunk(Import *import, const Importer *importer, const LoggedExchange *exchange,
                      const char *id, Error *err) {
    Streams *streams = &import->streams;
    const json_t *chunk = exchange->response, *choices = field(chunk, "choices");
    int64_t index = json_int_or(streams->indices, id, -1);
    OpenStream *stream = index < 0 ? NULL : &streams->items[index];
    if (stream && starts_anew(stream, chunk)) {
        if (!end_stream(import, stream, id, err)) return false;
        stream = NULL;
    }
    if (!stream && streams->count >= streams->sweep_at && !sweep(import, false, err)) return false;
    if (!stream) stream = open_stream(import, importer, id, exchange);
    chunks_add(stream->joined, chunk);
    stream->may_have_gap |= stream->unreadable != import->unreadable;
    stream->last_number = import->place.number;
    bool is_last = choices && json_array_size(choices) == 0 && field(chunk, "usage");
    return !is_last || end_stream(import, stream, id, err);
}

bool import_maybe_streamed(Import *import, const Importer *importer, const LoggedExchange *exchange,
                           Error *err) {
    char *id = stream_id(exchange);
    bool ok;
    if (id && (is_chunk(exchange->response) || field(import->streams.indices, id) ||
               json_is_true(field(exchange->request, "stream")))) {
        ok = add_chunk(import, importer, exchange, id, err);
    } else {
        ok = importer->convert(import, exchange, err);
    }
    free(id);
    return ok;
}

bool streams_finish(Import *import, Error *err) {
    return sweep(import, true, err);
}

void streams_free(Streams *streams) {
    for (size_t i = 0; i < streams->count; i++) release(&streams->items[i]);
    free(streams->items);
    json_decref(streams->indices);
}
