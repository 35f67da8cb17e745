#include "sim/bench/check.h"

#include "base/memory.h"
#include "base/random.h"
#include "kernels/cache_entry.h"
#include "kernels/reference.h"
#include "sim/bench/lists.h"
#include "sim/model/attention/indexer.h"

// One head of one row, with its inputs and results on the host.
typedef struct {
    int index, head; // the row's index in its request
    double *query, *actual;
    double *kv_b;  // ROUTE_EXPANDED: the head's [nope + value, latent]
    void *entries; // what the row attends to, as it is cached; shared if that is all the latents
    double squared_error, squared_size;
} Probe;

// Where a route keeps its queries and results.
typedef struct {
    View queries, results;
    int query_width, result_width;           // of a head
    int entry_width;                         // of what a head reads of a cached token
    int key_width, value_start, value_width; // within that
    int group; // heads that read the same part of an entry; 0 where all read the latents
} RouteData;

static RouteData route_data(const Fixture *fixture, Route route) {
    const Forward *forward = &fixture->forward;
    MlaShape shape = fixture->cell.shape;
    if (route == ROUTE_GQA) {
        int size = fixture->cell.head_size;
        return (RouteData){.queries = forward->gqa.qkv,
                           .results = forward->gqa.head_outputs,
                           .query_width = size,
                           .result_width = size,
                           .entry_width = 2 * size,
                           .key_width = size,
                           .value_start = size,
                           .value_width = size,
                           .group = shape.heads / fixture->cell.key_heads};
    }
    int entry = shape.latent + shape.rope, key = shape.nope + shape.rope;
    bool latent = route == ROUTE_LATENT || route == ROUTE_SPARSE, own_heads = route == ROUTE_HEADS;
    return (RouteData){.queries = latent ? forward->mla.latent_query : forward->mla.query,
                       .results = latent ? forward->mla.latent_output : forward->mla.head_outputs,
                       .query_width = latent ? entry : key,
                       .result_width = latent ? shape.latent : shape.value,
                       .entry_width = own_heads ? key + shape.value : entry,
                       .key_width = own_heads ? key : entry,
                       .value_start = own_heads ? key : 0,
                       .value_width = own_heads ? shape.value : shape.latent,
                       .group = own_heads};
}

static void *download(const Forward *forward, const void *from, size_t count) {
    size_t size = dtype_size(forward->dtype);
    void *data = allocate(count, size);
    device_download(forward->device, data, from, count * size);
    device_wait(forward->device);
    return data;
}

static void widen(double *to, const void *from, DType type, size_t first, size_t count) {
    if (type == DTYPE_BF16) {
        const uint16_t *codes = (const uint16_t *)from + first;
#pragma omp simd
        for (size_t i = 0; i < count; i++) to[i] = bf16_to_float(codes[i]);
    } else {
        for (size_t i = 0; i < count; i++) to[i] = ((const float *)from)[first + i];
    }
}

static double *download_doubles(const Forward *forward, View view, int row, int column,
                                size_t count) {
    void *data = download(forward, view_from(forward, view, row, column).data, count);
    double *values = NEW(double, count);
    widen(values, data, forward->dtype, 0, count);
    free(data);
    return values;
}

// Results start as zeros, which random data never gives, so zeros were never written.
static bool check_written(const Fixture *fixture, const CellRequest *request, View results,
                          int width, Error *err) {
    const Forward *forward = &fixture->forward;
    size_t count = (size_t)request->span.row_count * results.stride;
    void *data =
        download(forward, view_from(forward, results, request->span.first_row, 0).data, count);
    double *values = NEW(double, width);
    bool ok = true;
    for (size_t first = 0; ok && first < count; first += width) {
        widen(values, data, forward->dtype, first, width);
        double size = reference_dot(values, values, width);
        if (isfinite(size) && size > 0) continue;
        ok = error_run(err, "wrong result: request %d, query token %d %s",
                       request->span.request_slot, (int)(first / results.stride),
                       size == 0 ? "was not written" : "is not finite");
    }
    free(values);
    free(data);
    return ok;
}

static EntryFormat cache_format(const Fixture *fixture) {
    return fixture->cache.layout.planes[0].format;
}

// Part number `part`, of `values` values, of the entries in so many slots. They are on the device.
static void *download_entries(const Fixture *fixture, const int32_t *slots, int count, int part,
                              int values) {
    const Forward *forward = &fixture->forward;
    int width = entry_bytes(cache_format(fixture), values, forward->dtype) /
                (int)dtype_size(forward->dtype);
    View entries = fixture_entries(fixture, fixture->layers - 1);
    op_copy_rows(forward->device,
                 &(CopyRowsArgs){.input = view_from(forward, entries, 0, part * width),
                                 .output = {fixture->gathered, width},
                                 .from = slots,
                                 .rows = count,
                                 .width = width});
    return download(forward, fixture->gathered, (size_t)count * width);
}

static void *download_context(const Fixture *fixture, const CellRequest *request, int part,
                              int values) {
    int32_t *slots = NEW(int32_t, request->context);
    for (int i = 0; i < request->context; i++) {
        slots[i] = block_table_slot(&fixture->table, request->span.request_slot, i);
    }
    device_upload(fixture->forward.device, fixture->slots, slots, request->context * sizeof *slots);
    free(slots);
    return download_entries(fixture, fixture->slots, request->context, part, values);
}

static void load_probe(const Fixture *fixture, const CellRequest *request, Probe *probe) {
    const Forward *forward = &fixture->forward;
    RouteData data = route_data(fixture, request->route);
    int row = request->span.first_row + probe->index, head = probe->head;
    probe->query =
        download_doubles(forward, data.queries, row, head * data.query_width, data.query_width);
    probe->actual =
        download_doubles(forward, data.results, row, head * data.result_width, data.result_width);
    if (data.group) {
        probe->entries = download_context(fixture, request, head / data.group, data.entry_width);
    } else if (request->route == ROUTE_SPARSE) {
        probe->entries = download_entries(fixture, slot_list(indexer_lists(forward), row) + 1,
                                          request_attended(&fixture->cell, request, probe->index),
                                          0, data.entry_width);
    } else if (request->route == ROUTE_EXPANDED) {
        Weight kv_b = fixture_weights(fixture, fixture->layers - 1).mla.kv_b;
        int rows = kv_b.rows / fixture->cell.shape.heads;
        probe->kv_b = download_doubles(forward, (View){(void *)kv_b.data, kv_b.columns},
                                       head * rows, 0, (size_t)rows * kv_b.columns);
    }
}

// In float64, applying W_UK to the query equals expanding every key, and costs far less.
static void absorb_query(Probe *probe, MlaShape shape) {
    double *absorbed = NEW(double, shape.latent + shape.rope);
    for (int i = 0; i < shape.nope; i++) {
        const double *weights = probe->kv_b + (size_t)i * shape.latent;
        for (int j = 0; j < shape.latent; j++) absorbed[j] += probe->query[i] * weights[j];
    }
    memcpy(absorbed + shape.latent, probe->query + shape.nope, shape.rope * sizeof *absorbed);
    free(probe->query);
    probe->query = absorbed;
}

static void widen_entry(const Fixture *fixture, double *to, const char *entries, size_t index,
                        int width) {
    EntryFormat format = cache_format(fixture);
    const char *entry = entries + index * entry_bytes(format, width, fixture->forward.dtype);
    if (format.encoding == CACHE_PLAIN) {
        widen(to, entry, fixture->forward.dtype, 0, width);
    } else {
        for (int i = 0; i < width; i++) to[i] = entry_value(entry, format, width, i);
    }
}

static void compare_probe(const Fixture *fixture, const CellRequest *request, Probe *probe) {
    MlaShape shape = fixture->cell.shape;
    RouteData data = route_data(fixture, request->route);
    if (probe->kv_b) absorb_query(probe, shape);
    double *entry = NEW(double, data.entry_width), *mixed = NEW(double, data.value_width);
    ReferenceSoftmax softmax = reference_softmax(mixed, data.value_width);
    for (int key = 0; key < request_attended(&fixture->cell, request, probe->index); key++) {
        widen_entry(fixture, entry, probe->entries, key, data.entry_width);
        double score = reference_dot(probe->query, entry, data.key_width);
        reference_softmax_add(&softmax, fixture->forward.softmax_scale * score,
                              entry + data.value_start);
    }
    reference_softmax_finish(&softmax);
    for (int i = 0; i < data.result_width; i++) {
        double expected = probe->kv_b
                              ? reference_dot(probe->kv_b + (size_t)(shape.nope + i) * shape.latent,
                                              mixed, shape.latent)
                              : mixed[i];
        probe->squared_error += (probe->actual[i] - expected) * (probe->actual[i] - expected);
        probe->squared_size += expected * expected;
    }
    free(entry);
    free(mixed);
}

typedef struct {
    Rng rng;
    double squared_error, squared_size;
} CheckOutcome;

static bool judge(const Fixture *fixture, const CellRequest *request, const Probe *probe,
                  CheckOutcome *verdict, Error *err) {
    double limit = fixture->forward.dtype == DTYPE_BF16 ? BF16_ERROR_LIMIT : FP32_ERROR_LIMIT;
    double error = sqrt(probe->squared_error / probe->squared_size);
    verdict->squared_error += probe->squared_error;
    verdict->squared_size += probe->squared_size;
    if (error <= limit) return true;
    return error_run(err,
                     "wrong result: request %d, query token %d, head %d differs from float64 by "
                     "%.2g, and the limit is %g",
                     request->span.request_slot, probe->index, probe->head, error, limit);
}

// The first and the last head of the request, and others at random.
static bool check_request(const Fixture *fixture, const CellRequest *request, CheckOutcome *verdict,
                          Error *err) {
    int last_row = request->span.row_count - 1, last_head = fixture->cell.shape.heads - 1;
    Probe probes[CHECKED_HEADS] = {{0}, {.index = last_row, .head = last_head}};
    for (int i = 2; i < CHECKED_HEADS; i++) {
        probes[i].index = rng_between(&verdict->rng, 0, last_row);
        probes[i].head = rng_between(&verdict->rng, 0, last_head);
    }
    RouteData data = route_data(fixture, request->route);
    bool own_entries = data.group || request->route == ROUTE_SPARSE;
    void *latents = own_entries ? NULL : download_context(fixture, request, 0, data.entry_width);
    for (int i = 0; i < CHECKED_HEADS; i++) {
        probes[i].entries = latents;
        load_probe(fixture, request, &probes[i]);
    }
#pragma omp parallel for
    for (int i = 0; i < CHECKED_HEADS; i++) compare_probe(fixture, request, &probes[i]);
    bool ok = true;
    for (Probe *probe = probes; probe < probes + CHECKED_HEADS; probe++) {
        ok = ok && judge(fixture, request, probe, verdict, err);
        free(probe->query);
        free(probe->actual);
        free(probe->kv_b);
        if (!latents) free(probe->entries);
    }
    free(latents);
    return ok;
}

// Against float64: the first request of each route, the last request, and one at random.
bool check_results(const Fixture *fixture, double *relative_error, Error *err) {
    const CellRequests *requests = &fixture->requests;
    View update = fixture->forward.update;
    CheckOutcome verdict = {.rng = {.key = random_key(fixture->cell.seed, STREAM_CHECK)}};
    int drawn = rng_between(&verdict.rng, 0, requests->count - 1);
    bool seen[ROUTES] = {0}, ok = true;
    for (int i = 0; ok && i < requests->count; i++) {
        const CellRequest *request = &requests->items[i];
        RouteData data = route_data(fixture, request->route);
        bool sampled = !seen[request->route] || i == drawn || i == requests->count - 1;
        seen[request->route] = true;
        ok = check_written(fixture, request, data.results, data.result_width, err) &&
             (fixture->cell.scope == SCOPE_KERNEL ||
              check_written(fixture, request, update, (int)update.stride, err)) &&
             (!sampled || check_request(fixture, request, &verdict, err));
    }
    *relative_error = sqrt(verdict.squared_error / verdict.squared_size);
    return device_check(fixture->forward.device, err) && ok; // a device's failure is the cause
}
