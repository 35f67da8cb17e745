#include "sim/model/attention/absorb.h"

#include "base/memory.h"
#include "kernels/convert.h"

#include <cblas.h>

enum { OUTPUT_ROWS_PER_STEP = 256, PARALLEL_ELEMENTS = 1 << 18 };

// Host memory for the caller to free, or NULL once the loader has failed.
static void *host_memory(Loader *loader, size_t count, size_t size) {
    return loader_fills(loader) ? try_allocate(count + 1, size, &loader->failure) : NULL;
}

// Some rows of a weight on the device, as host_memory in fp32.
static float *download_floats(Loader *loader, const Weight *weight, int first_row, int rows) {
    int lead = first_row % (1 << weight->scale_shift); // a copy starts with a block
    Weight copy = weight_after(weight, first_row - lead);
    copy.rows = lead + rows;
    size_t scale_bytes = dtype_bytes(copy.scale_type, weight_scale_count(&copy));
    void *data = host_memory(loader, copy.rows, weight_row_bytes(weight));
    void *scales = host_memory(loader, scale_bytes, 1);
    float *floats = host_memory(loader, (size_t)rows * weight->columns, sizeof(float));
    if (floats) {
        Device *device = loader->pool->device;
        device_download(device, data, copy.data, copy.rows * weight_row_bytes(weight));
        device_download(device, scales, copy.scales, scale_bytes);
        device_wait(device);
        copy.data = data;
        if (copy.scales) copy.scales = scales;
        weight_rows_to_floats(floats, &copy, lead, rows);
    }
    free(data);
    free(scales);
    return floats;
}

static void upload_floats(Loader *loader, const Weight *weight, int first_row, int rows,
                          const float *floats) {
    void *packed = host_memory(loader, rows, weight_row_bytes(weight));
    if (!packed) return;
    convert_from_floats(packed, weight->type, floats, (size_t)rows * weight->columns);
    device_upload(loader->pool->device, (void *)weight_after(weight, first_row).data, packed,
                  rows * weight_row_bytes(weight));
    free(packed);
}

// A head's rows of kv_b are its key projection [nope, latent], then its value projection.
static size_t head_start(const MlaShape *shape, int head) {
    return (size_t)head * (shape->nope + shape->value) * shape->latent;
}

// Elements are moved, not converted, so the result is exact in any type.
static void transpose(char *to, const char *from, int rows, int columns, size_t size) {
    for (int row = 0; row < rows; row++) {
        for (int column = 0; column < columns; column++) {
            char *target = to + ((size_t)column * rows + row) * size;
            const char *source = from + ((size_t)row * columns + column) * size;
            memcpy(target, source, 2);
            if (size == 4) memcpy(target + 2, source + 2, 2);
        }
    }
}

void absorb_split(Loader *loader, MlaWeights *layer) {
    const MlaShape *shape = &loader->config->mla.shape;
    DType type = layer->kv_b.type;
    layer->w_uk = loader_allocate(loader, type, shape->heads * shape->latent, shape->nope);
    layer->w_uv = loader_allocate(loader, type, shape->heads * shape->value, shape->latent);
    size_t size = dtype_size(type), row_bytes = weight_row_bytes(&layer->kv_b);
    size_t key_bytes = shape->nope * row_bytes, value_bytes = shape->value * row_bytes;
    char *kv_b = host_memory(loader, shape->heads, key_bytes + value_bytes);
    char *keys = host_memory(loader, shape->heads, key_bytes);
    char *values = host_memory(loader, shape->heads, value_bytes);
    if (values) {
        Device *device = loader->pool->device;
        device_download(device, kv_b, layer->kv_b.data, layer->kv_b.rows * row_bytes);
        device_wait(device);
#pragma omp parallel for if (head_start(shape, shape->heads) > PARALLEL_ELEMENTS)
        for (int head = 0; head < shape->heads; head++) {
            const char *source = kv_b + head_start(shape, head) * size;
            transpose(keys + head * key_bytes, source, shape->nope, shape->latent, size);
            memcpy(values + head * value_bytes, source + key_bytes, value_bytes);
        }
        device_upload(device, (void *)layer->w_uk.data, keys, shape->heads * key_bytes);
        device_upload(device, (void *)layer->w_uv.data, values, shape->heads * value_bytes);
    }
    free(kv_b);
    free(keys);
    free(values);
}

// A head's merged rows are W_UKᵀ × its nope rows, then its rope rows as they are.
static void merge_query_head(Loader *loader, const MlaWeights *layer, const float *kv_b, int head) {
    const MlaShape *shape = &loader->config->mla.shape;
    int inputs = layer->query.columns, rows = shape->nope + shape->rope;
    float *query = download_floats(loader, &layer->query, head * rows, rows);
    float *merged = host_memory(loader, (size_t)shape->latent * inputs, sizeof(float));
    if (merged) {
        cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, shape->latent, inputs, shape->nope, 1,
                    kv_b + head_start(shape, head), shape->latent, query, inputs, 0, merged,
                    inputs);
        int first = head * (shape->latent + shape->rope);
        upload_floats(loader, &layer->merged_query, first, shape->latent, merged);
        upload_floats(loader, &layer->merged_query, first + shape->latent, shape->rope,
                      query + (size_t)shape->nope * inputs);
    }
    free(query);
    free(merged);
}

// A head's merged columns are its columns of the output projection × W_UV.
static void merge_output_rows(Loader *loader, const MlaWeights *layer, const float *kv_b, int first,
                              int rows) {
    const MlaShape *shape = &loader->config->mla.shape;
    int width = layer->merged_output.columns;
    float *output = download_floats(loader, &layer->output, first, rows);
    float *merged = host_memory(loader, (size_t)rows * width, sizeof(float));
    for (int head = 0; merged && head < shape->heads; head++) {
        const float *w_uv = kv_b + head_start(shape, head) + (size_t)shape->nope * shape->latent;
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, rows, shape->latent, shape->value, 1,
                    output + head * shape->value, layer->output.columns, w_uv, shape->latent, 0,
                    merged + head * shape->latent, width);
    }
    upload_floats(loader, &layer->merged_output, first, rows, merged);
    free(output);
    free(merged);
}

void absorb_merge(Loader *loader, MlaWeights *layer) {
    const MlaShape *shape = &loader->config->mla.shape;
    int hidden = loader->config->hidden;
    DType type = loader->device->dtype;
    layer->merged_query = loader_allocate(
        loader, type, shape->heads * (shape->latent + shape->rope), layer->query.columns);
    layer->merged_output = loader_allocate(loader, type, hidden, shape->heads * shape->latent);
    if (!loader_fills(loader)) return;
    float *kv_b = download_floats(loader, &layer->kv_b, 0, layer->kv_b.rows);
    for (int head = 0; kv_b && head < shape->heads; head++) {
        merge_query_head(loader, layer, kv_b, head);
    }
    for (int row = 0; kv_b && row < hidden; row += OUTPUT_ROWS_PER_STEP) {
        merge_output_rows(loader, layer, kv_b, row, min_int(OUTPUT_ROWS_PER_STEP, hidden - row));
    }
    free(kv_b);
}
