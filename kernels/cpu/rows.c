// The operations that treat each row by itself.
#include "base/random.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/entries.h"
#include "kernels/cpu/vector.h"

enum { RANDOM_CHUNK = 4096 };

VECTORIZED static void fill_chunk(const void *context, int chunk, void *workspace) {
    const FillRandomArgs *args = context;
    float *values = workspace;
    size_t first = (size_t)chunk * RANDOM_CHUNK, left = args->count - first;
    size_t count = left < RANDOM_CHUNK ? left : RANDOM_CHUNK;
#pragma omp simd
    for (size_t i = 0; i < count; i++) {
        float uniform = random_uniform(random_key(args->key, first + i));
        values[i] = (2 * uniform - 1) * sqrtf(3) * args->deviation;
    }
    char *to = (char *)args->data + dtype_bytes(args->type, first);
    convert_from_floats(to, args->type, values, count);
}

void cpu_fill_random(CpuDevice *device, const FillRandomArgs *args) {
    int chunks = (int)((args->count + RANDOM_CHUNK - 1) / RANDOM_CHUNK);
    for_each_row(device, fill_chunk, args, chunks, RANDOM_CHUNK);
}

void cpu_embed(CpuDevice *device, const EmbedArgs *args) {
    for (int row = 0; row < args->rows; row++) {
        float *output = row_of(args->output, row);
        int token = args->token[row];
        if (args->position && args->position[row] == 0) {
            memset(output, 0, args->table.columns * sizeof(float));
        } else if (token >= 0 && token < args->table.rows) {
            weight_rows_to_floats(output, &args->table, token, 1);
        } else {
            device_fail(&device->base, "embed: token %d is outside the vocabulary of %d", token,
                        args->table.rows);
        }
    }
}

static void norm_row(const void *context, int row, void *workspace) {
    (void)workspace;
    const NormArgs *args = context;
    const float *input = row_of(args->input, row);
    if (args->residual.data) {
        vector_add(row_of(args->residual, row), input, 1, args->width);
        input = row_of(args->residual, row);
    }
    if (args->output.data) {
        vector_rms_norm(row_of(args->output, row), input, args->gain, args->epsilon, args->width);
    }
}

void cpu_norm(CpuDevice *device, const NormArgs *args) {
    for_each_row(device, norm_row, args, args->rows, args->width);
}

void cpu_copy_rows(CpuDevice *device, const CopyRowsArgs *args) {
    (void)device;
    size_t bytes = args->width * sizeof(float);
    for (int i = 0; i < args->rows; i++) {
        int from = args->from ? args->from[i] : i, to = args->to ? args->to[i] : i;
        if (to == NO_ROW) continue;
        if (args->input.data && from != NO_ROW) {
            memmove(row_of(args->output, to), row_of(args->input, from), bytes);
        } else {
            memset(row_of(args->output, to), 0, bytes);
        }
    }
}

static void rope_and_cache_row(const void *context, int row, void *workspace) {
    (void)workspace;
    const RopeAndCacheArgs *args = context;
    int latent = args->shape.latent, width = latent + args->shape.rope;
    int rope = args->shape.rope;
    const float *rotation = args->rotations + (size_t)args->rows.position[row] * rope;
    float *entry = row_of(args->entry, row);
    vector_rms_norm(entry, entry, args->latent_gain, args->epsilon, latent);
    vector_rotate(entry + latent, entry + latent, rotation, args->interleaved, rope);
    for (int head = 0; args->query.data && head < args->shape.heads; head++) {
        vector_rotate(head_of(args->rotated_query, row, head), head_of(args->query, row, head),
                      rotation, args->interleaved, rope);
    }
    if (args->cache_entries && args->rows.slot[row] != NO_SLOT) {
        EntryFormat format = args->cache_format;
        entry_store(entry_at(args->cache_entries, format, width, args->rows.slot[row]), format,
                    width, entry);
    }
}

void cpu_rope_and_cache(CpuDevice *device, const RopeAndCacheArgs *args) {
    for_each_row(device, rope_and_cache_row, args, args->rows.count,
                 args->shape.latent + args->shape.heads * args->shape.rope);
}

static void cache_heads_row(const void *context, int row, void *workspace) {
    (void)workspace;
    const CacheHeadsArgs *args = context;
    if (args->rows.slot[row] == NO_SLOT) return;
    int nope = args->shape.nope, rope = args->shape.rope, value = args->shape.value;
    View slots = {args->cache_entries, (int64_t)args->shape.heads * (nope + rope + value)};
    float *to = row_of(slots, args->rows.slot[row]);
    const float *from = row_of(args->expanded, row);
    for (int head = 0; head < args->shape.heads; head++, from += nope + value) {
        to = mempcpy(to, from, nope * sizeof(float));
        to = mempcpy(to, row_of(args->key_rope, row), rope * sizeof(float));
        to = mempcpy(to, from + nope, value * sizeof(float));
    }
}

void cpu_cache_heads(CpuDevice *device, const CacheHeadsArgs *args) {
    const MlaShape *shape = &args->shape;
    for_each_row(device, cache_heads_row, args, args->rows.count,
                 shape->heads * (shape->nope + shape->rope + shape->value));
}

void cpu_for_each(CpuDevice *device, const ForEachArgs *args) {
    (void)device;
    // Last first, so that a task that wrongly relies on an earlier one fails here as on a GPU.
    for (int index = args->count - 1; index >= 0; index--) args->on_host(args->arguments, index);
}
