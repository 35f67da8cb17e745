#include "tests/support/paged.h"

TestSuite(rows, .timeout = 60);

static const DType all_types[] = {DTYPE_FP32, DTYPE_BF16, DTYPE_FP16, DTYPE_FP8};
static const int widths[] = {13, 256, 2048, 7168};

TestOnEveryDevice(rows, random_values_follow_their_formula) {
    enum { COUNT = 10007, KEY = 42 };
    void *rounded = HOST_NEW(float, 1);
    for (const DType *type = all_types; type < all_types + COUNT_OF(all_types); type++) {
        Array array = rig_poisoned(rig, *type, 1, COUNT);
        op_fill_random(rig->device, &(FillRandomArgs){array.data, *type, COUNT, KEY, 0.25f});
        for (int i = 0; i < COUNT; i++) {
            float value = (2 * random_uniform(random_key(KEY, i)) - 1) * sqrtf(3) * 0.25f;
            store_from_float(rounded, *type, 0, value);
            array.values[i] = load_as_float(rounded, *type, 0);
        }
        expect_array(rig, &array, 1e-6, "type %d", *type);
    }
}

TestOnEveryDevice(rows, embedding_looks_up_tokens_and_zeroes_position_0) {
    const int32_t token[] = {8, 0, 3, 3}, position[] = {5, 1, 0, 2};
    for (const int *width = widths; width < widths + COUNT_OF(widths); width++) {
        TestWeight table = rig_weight(rig, rig->gpu ? rig->type : DTYPE_FP16, 9, *width);
        for (int zeroing = 0; zeroing < 2; zeroing++) {
            Array output = rig_poisoned(rig, rig->type, COUNT_OF(token), 2 * (size_t)*width);
            op_embed(rig->device,
                     &(EmbedArgs){.table = table.weight,
                                  .token = rig_upload(rig, token, sizeof token),
                                  .position =
                                      zeroing ? rig_upload(rig, position, sizeof position) : NULL,
                                  .output = array_view(&output, *width),
                                  .rows = COUNT_OF(token)});
            for (size_t row = 0; row < COUNT_OF(token); row++) {
                for (int i = 0; i < *width; i++) {
                    array_row(&output, row)[*width + i] =
                        zeroing && position[row] == 0 ? 0 : array_row(&table.array, token[row])[i];
                }
            }
            expect_array(rig, &output, 0, "width %d", *width);
        }
    }
}

static void reference_norm(double *to, const double *from, const Array *gain, double epsilon) {
    int width = (int)gain->width;
    double factor = 1 / sqrt(reference_dot(from, from, width) / width + epsilon);
    for (int i = 0; i < width; i++) to[i] = from[i] * factor * gain->values[i];
}

typedef enum { PLAIN, IN_PLACE, WITH_RESIDUAL, ADD_ONLY, NORM_FORMS } NormForm;

static void check_norm(Rig *rig, int width, NormForm form) {
    enum { ROWS = 5 };
    const float epsilon = 0.1f;
    Array input = rig_random(rig, rig->type, ROWS, width + 8, 1);
    Array residual = rig_random(rig, rig->type, ROWS, width, 1);
    Array output = form == IN_PLACE ? input : rig_poisoned(rig, rig->type, ROWS, width + 16);
    Array gain = rig_random(rig, DTYPE_FP32, 1, width, 1);
    bool adds = form == WITH_RESIDUAL || form == ADD_ONLY;
    op_norm(rig->device,
            &(NormArgs){.input = array_view(&input, 0),
                        .residual = adds ? array_view(&residual, 0) : (View){0},
                        .output = form == ADD_ONLY ? (View){0} : array_view(&output, 0),
                        .gain = form == ADD_ONLY ? NULL : gain.data,
                        .epsilon = epsilon,
                        .rows = ROWS,
                        .width = width});
    for (int row = 0; row < ROWS; row++) {
        double *sum = array_row(adds ? &residual : &input, row);
        for (int i = 0; adds && i < width; i++) sum[i] += array_row(&input, row)[i];
        if (form != ADD_ONLY) reference_norm(array_row(&output, row), sum, &gain, epsilon);
    }
    expect_array(rig, &output, tolerance_of(rig->type), "width %d, form %d", width, form);
    expect_array(rig, &residual, tolerance_of(rig->type), "residual %d, form %d", width, form);
}

TestOnEveryDevice(rows, norm_matches_float64_in_every_form) {
    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        for (NormForm form = 0; form < NORM_FORMS; form++) check_norm(rig, widths[i], form);
    }
}

static void check_copy(Rig *rig, int width, bool has_input, const int32_t *from,
                       const int32_t *to) {
    enum { ROWS = 4, BYTES = ROWS * sizeof(int32_t) };
    Array input = rig_random(rig, rig->type, ROWS + 2, width, 1);
    Array output = rig_poisoned(rig, rig->type, ROWS + 2, width + 8);
    op_copy_rows(rig->device,
                 &(CopyRowsArgs){.input = has_input ? array_view(&input, 0) : (View){0},
                                 .output = array_view(&output, 0),
                                 .from = from ? rig_upload(rig, from, BYTES) : NULL,
                                 .to = to ? rig_upload(rig, to, BYTES) : NULL,
                                 .rows = ROWS,
                                 .width = width});
    for (int row = 0; row < ROWS; row++) {
        int source = from ? from[row] : row, target = to ? to[row] : row;
        for (int i = 0; target != NO_ROW && i < width; i++) {
            array_row(&output, target)[i] =
                has_input && source != NO_ROW ? array_row(&input, source)[i] : 0;
        }
    }
    expect_array(rig, &output, 0, "width %d, input %d, from %d, to %d", width, has_input, !!from,
                 !!to);
}

TestOnEveryDevice(rows, copies_gather_scatter_and_clear) {
    const int32_t from[] = {5, NO_ROW, 0, 5}, to[] = {2, 5, NO_ROW, 0};
    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        for (int form = 0; form < 8; form++) {
            check_copy(rig, widths[i], form & 1, form & 2 ? from : NULL, form & 4 ? to : NULL);
        }
    }
}

static const Request requests[] = {{3, 20, PATH_DECODE, false}, {9, 9, PATH_PREFILL, false}};
static const MlaShape shapes[] = {
    {.heads = 3, .latent = 21, .rope = 6, .nope = 5, .value = 7},
    {.heads = 20, .latent = 512, .rope = 64, .nope = 192, .value = 256},
};

static void reference_rotate(double *to, const double *from, const double *rotation, int rope,
                             bool interleaved) {
    for (int pair = 0; pair < rope / 2; pair++, rotation += 2) {
        int i = interleaved ? 2 * pair : pair, j = interleaved ? i + 1 : i + rope / 2;
        double x = from[i], y = from[j];
        to[i] = x * rotation[0] - y * rotation[1];
        to[j] = y * rotation[0] + x * rotation[1];
    }
}

static void check_rope(Rig *rig, MlaShape shape, bool interleaved, bool in_place, bool caches,
                       bool beside_product) {
    int width = shape.latent + shape.rope, heads = shape.heads;
    PagedBatch batch = paged_batch(rig, requests, COUNT_OF(requests), 4, width);
    size_t rows = batch.rows.count;
    Array entry = rig_random(rig, rig->type, rows, width + 8, 1);
    Array query = rig_random(rig, rig->type, rows * heads, shape.nope + shape.rope, 1);
    Array rotated = in_place ? query : rig_poisoned(rig, rig->type, rows * heads, width);
    Array gain = rig_random(rig, DTYPE_FP32, 1, shape.latent, 1);
    Array rotations = rig_random(rig, DTYPE_FP32, batch.rows.max_context, shape.rope, 1);
    int64_t query_width = (int64_t)query.width, rotated_width = (int64_t)rotated.width;
    RopeAndCacheArgs args = {
        .entry = array_view(&entry, 0),
        .latent_gain = gain.data,
        .epsilon = 0.1f,
        .query = {array_at(&query, shape.nope), heads * query_width, query_width},
        .rotated_query = {array_at(&rotated, rotated_width - shape.rope), heads * rotated_width,
                          rotated_width},
        .rotations = rotations.data,
        .interleaved = interleaved,
        .cache_entries = caches ? batch.cache.entries : NULL,
        .rows = batch.rows,
        .shape = shape,
    };
    if (beside_product) {
        TestWeight weight = rig_weight(rig, rig->type, heads * shape.latent, shape.nope);
        op_head_matmul(
            rig->device,
            &(HeadMatmulArgs){.input = {query.data, heads * query_width, query_width},
                              .output = {rotated.data, heads * rotated_width, rotated_width},
                              .weight = weight.weight,
                              .rows = (int)rows,
                              .heads = heads,
                              .rope = args});
        for (size_t i = 0; i < rows * heads; i++) {
            reference_product(array_row(&rotated, i), &weight, i % heads * shape.latent,
                              shape.latent, array_row(&query, i));
        }
    } else {
        op_rope_and_cache(rig->device, &args);
    }
    for (size_t row = 0; row < rows; row++) {
        const double *rotation = array_row(&rotations, batch.host_rows.position[row]);
        double *own = array_row(&entry, row);
        reference_norm(own, own, &gain, args.epsilon);
        reference_rotate(own + shape.latent, own + shape.latent, rotation, shape.rope, interleaved);
        for (size_t i = row * heads; i < (row + 1) * heads; i++) {
            reference_rotate(array_row(&rotated, i + 1) - shape.rope,
                             array_row(&query, i) + shape.nope, rotation, shape.rope, interleaved);
        }
        int slot = batch.host_rows.slot[row];
        if (caches && slot != NO_SLOT)
            memcpy(array_row(&batch.entries, slot), own, width * sizeof *own);
    }
    entry.rows = *batch.host_rows.live; // what fillers hold means nothing
    rotated.rows = entry.rows * heads;
    expect_array(rig, &entry, tolerance_of(rig->type), "entry, %d heads", heads);
    expect_array(rig, &rotated, tolerance_of(rig->type), "query, %d heads", heads);
    expect_array(rig, &batch.entries, tolerance_of(rig->type), "cache, %d heads", heads);
}

TestOnEveryDevice(rows, rope_rotates_and_caches) {
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        for (int form = 0; form < 8; form++)
            check_rope(rig, shapes[i], form & 1, form & 2, form & 4, false);
    }
}

TestOnEveryDevice(rows, rope_runs_beside_the_absorbing_product) {
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        check_rope(rig, shapes[i], true, false, true, true);
}

TestOnEveryDevice(rows, heads_are_cached_with_the_shared_key) {
    for (const MlaShape *shape = shapes; shape < shapes + COUNT_OF(shapes); shape++) {
        int nope = shape->nope, key = nope + shape->rope, width = key + shape->value;
        PagedBatch batch = paged_batch(rig, requests, COUNT_OF(requests), 4, shape->heads * width);
        Array expanded = rig_random(rig, rig->type, batch.rows.count,
                                    (size_t)shape->heads * (nope + shape->value), 1);
        Array key_rope =
            rig_random(rig, rig->type, batch.rows.count, shape->latent + shape->rope, 1);
        op_cache_heads(rig->device,
                       &(CacheHeadsArgs){.expanded = array_view(&expanded, 0),
                                         .key_rope = array_view(&key_rope, shape->latent),
                                         .cache_entries = batch.cache.entries,
                                         .rows = batch.rows,
                                         .shape = *shape});
        for (int row = 0; row < *batch.host_rows.live; row++) {
            const double *from = array_row(&expanded, row);
            const double *rope = array_row(&key_rope, row) + shape->latent;
            double *slot = array_row(&batch.entries, batch.host_rows.slot[row]);
            for (int i = 0; i < batch.cache.width; i++) {
                slot[i] = i % width >= nope && i % width < key ? rope[i % width - nope] : *from++;
            }
        }
        expect_array(rig, &batch.entries, 0, "%d heads", shape->heads);
    }
}
