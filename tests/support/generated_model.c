#include "tests/support/generated_model.h"

#include "base/file.h"
#include "base/random.h"
#include "kernels/convert.h"
#include "sim/model/families/config.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

json_t *small_config(const char *changes) {
    json_t *config = json_loads(
        "{\"model_type\": \"deepseek_v3\", \"vocab_size\": 200, \"hidden_size\": 160,"
        "\"num_hidden_layers\": 2, \"num_nextn_predict_layers\": 1, \"num_attention_heads\": 4,"
        "\"q_lora_rank\": 48, \"kv_lora_rank\": 144, \"qk_nope_head_dim\": 32,"
        "\"qk_rope_head_dim\": 16, \"v_head_dim\": 48, \"first_k_dense_replace\": 1,"
        "\"intermediate_size\": 320, \"moe_intermediate_size\": 160, \"n_routed_experts\": 4,"
        "\"num_experts_per_tok\": 2, \"n_group\": 1, \"topk_group\": 1}",
        0, NULL);
    char *text = string_format("{%s}", changes);
    json_t *members = json_loads(text, 0, NULL);
    if (!members) abort(); // a mistake in the test itself
    json_object_update(config, members);
    json_decref(members);
    free(text);
    return config;
}

static uint64_t name_key(const char *name) {
    return hash_bytes(name, strlen(name));
}

// A power of two that differs between blocks, and keeps a product's outputs near 1.
static float block_scale(uint64_t key, int block_row, int block_column, int columns) {
    int jitter = (int)(random_key(key, (uint64_t)block_row << 32 | block_column) % 3);
    return ldexpf(1, -3 - ilogbf(columns) / 2 - jitter);
}

// From -15 to 15, all of which FP8 holds exactly.
static float small_integer(uint64_t key, int row, int column) {
    return (float)(random_bits(key + ((uint64_t)row << 32) + column) % 31) - 15;
}

float generated_value(const char *name, int row, int column, int columns) {
    uint64_t key = name_key(name);
    float integer = small_integer(key, row, column);
    if (string_ends_with(name, "norm.weight")) return 1 + integer / 32;
    return integer * block_scale(key, row / FP8_BLOCK, column / FP8_BLOCK, columns);
}

// A shard's data goes to a temporary file until its header is known.
typedef struct {
    const char *folder;
    const GeneratedModel *how;
    ModelConfig config;
    json_t *header, *weight_map;
    FILE *data;
    size_t shard_bytes;
    int shards;
    bool failed;
} Writer;

static void put(Writer *writer, FILE *file, const void *data, size_t bytes) {
    if (!file || fwrite(data, 1, bytes, file) != bytes) writer->failed = true;
}

static void finish_shard(Writer *writer) {
    if (!writer->data) return;
    char *name = writer->how->shard_bytes
                     ? string_format("model-%05d.safetensors", ++writer->shards)
                     : string_copy("model.safetensors");
    char *path = path_join(writer->folder, name),
         *header = json_dumps(writer->header, JSON_COMPACT);
    uint64_t length = strlen(header); // unpadded, so the data is often unaligned
    FILE *file = fopen(path, "wb");
    put(writer, file, &length, sizeof length);
    put(writer, file, header, length);
    rewind(writer->data);
    char block[1 << 16];
    for (size_t got; (got = fread(block, 1, sizeof block, writer->data)) > 0;) {
        put(writer, file, block, got);
    }
    if (file && fclose(file) != 0) writer->failed = true;
    off_t size = (off_t)(sizeof length + length + writer->shard_bytes);
    if (writer->how->hollow && truncate(path, size) != 0) writer->failed = true;
    writer->shard_bytes = 0;
    fclose(writer->data);
    writer->data = NULL;
    const char *tensor;
    json_t *entry;
    json_object_foreach(writer->header, tensor, entry) {
        json_put_text(writer->weight_map, tensor, name);
    }
    json_object_clear(writer->header);
    free(header);
    free(path);
    free(name);
}

// Sizes of 0 are axes that the tensor lacks.
typedef struct {
    int experts, rows, columns;
} Shape;

static void start_tensor(Writer *writer, const char *name, DType type, Shape shape) {
    static const char *const type_names[] = {"F32", "BF16", "F16", "F8_E4M3"};
    size_t limit = writer->how->shard_bytes;
    if (limit && writer->shard_bytes >= limit) finish_shard(writer);
    if (!writer->data) writer->data = tmpfile();
    json_t *sizes = json_array();
    json_int_t begin = (json_int_t)writer->shard_bytes, bytes = (json_int_t)dtype_size(type);
    int axes[] = {shape.experts, shape.rows, shape.columns};
    for (size_t i = 0; i < COUNT_OF(axes); i++) {
        if (axes[i]) json_array_append_new(sizes, json_integer(axes[i]));
        bytes *= max_int(axes[i], 1);
    }
    char *full = string_format("%s%s", writer->how->prefix ? writer->how->prefix : "", name);
    json_object_set_new(writer->header, full,
                        json_pack("{sssos[II]}", "dtype", type_names[type], "shape", sizes,
                                  "data_offsets", begin, begin + bytes));
    writer->shard_bytes += bytes;
    free(full);
}

static void put_values(Writer *writer, const char *name, DType type, int rows, int columns) {
    uint64_t key = name_key(name);
    float *values = NEW(float, columns), *packed = NEW(float, columns), scale = 1;
    for (int row = 0; row < max_int(rows, 1); row++) {
        for (int column = 0; column < columns; column++) {
            if (type != DTYPE_FP8 && column % FP8_BLOCK == 0) {
                scale = block_scale(key, row / FP8_BLOCK, column / FP8_BLOCK, columns);
            }
            values[column] = rows ? small_integer(key, row, column) * scale
                                  : generated_value(name, 0, column, columns);
        }
        convert_from_floats(packed, type, values, columns);
        put(writer, writer->data, packed, columns * dtype_size(type));
    }
    free(values);
    free(packed);
}

static void put_scales(Writer *writer, const char *name, int rows, int columns) {
    for (int row = 0; row < divide_up(rows, FP8_BLOCK); row++) {
        for (int column = 0; column < divide_up(columns, FP8_BLOCK); column++) {
            float scale = block_scale(name_key(name), row, column, columns);
            put(writer, writer->data, &scale, sizeof scale);
        }
    }
}

static bool omitted(const Writer *writer, const char *name) {
    return writer->how->omit && strstr(name, writer->how->omit);
}

// One tensor from the values of `count` names, each with `rows` rows.
static void write_stack(Writer *writer, const char *name, Shape shape, char *const *sources,
                        int count, int rows) {
    if (omitted(writer, name)) return;
    bool projects = strstr(name, "_proj") && !strstr(name, "eh_proj");
    DType type = writer->how->type == DTYPE_FP8 && !projects ? DTYPE_BF16 : writer->how->type;
    start_tensor(writer, name, type, shape);
    if (writer->how->hollow) count = 0;
    for (int i = 0; i < count; i++) put_values(writer, sources[i], type, rows, shape.columns);
    char *scales = string_format("%s_scale_inv", name);
    if (type == DTYPE_FP8 && !omitted(writer, scales)) {
        Shape blocks = {shape.experts, divide_up(shape.rows, FP8_BLOCK),
                        divide_up(shape.columns, FP8_BLOCK)};
        start_tensor(writer, scales, DTYPE_FP32, blocks);
        for (int i = 0; i < count; i++) put_scales(writer, sources[i], rows, shape.columns);
    }
    free(scales);
}

// A vector has no rows.
static void write_tensor(Writer *writer, int layer, const char *rest, int rows, int columns) {
    char *name = layer < 0 ? string_copy(rest) : string_format("model.layers.%d.%s", layer, rest);
    write_stack(writer, name, (Shape){0, rows, columns}, &name, 1, rows);
    free(name);
}

static void write_mlp(Writer *writer, int layer, const char *module, int width) {
    const char *kinds[] = {"gate", "up", "down"};
    int hidden = writer->config.hidden;
    for (int i = 0; i < 3; i++) {
        char *rest = string_format("%s.%s_proj.weight", module, kinds[i]);
        write_tensor(writer, layer, rest, i < 2 ? width : hidden, i < 2 ? hidden : width);
        free(rest);
    }
}

// In FP8, the experts' width must be a whole number of blocks.
static void write_fused(Writer *writer, int layer, bool down) {
    const ModelConfig *config = &writer->config;
    int parts = down ? 1 : 2, count = config->routing.experts * parts;
    int rows = down ? config->hidden : config->expert_width;
    int columns = down ? config->expert_width : config->hidden;
    char **sources = NEW(char *, count);
    for (int i = 0; i < count; i++) {
        const char *kind = i % 2 ? "up" : "gate";
        sources[i] = string_format("model.layers.%d.mlp.experts.%d.%s_proj.weight", layer,
                                   i / parts, down ? "down" : kind);
    }
    char *name =
        string_format("model.layers.%d.mlp.experts.%s_proj", layer, down ? "down" : "gate_up");
    write_stack(writer, name, (Shape){config->routing.experts, parts * rows, columns}, sources,
                count, rows);
    for (int i = 0; i < count; i++) free(sources[i]);
    free(sources);
    free(name);
}

static void write_experts(Writer *writer, int layer) {
    const ModelConfig *config = &writer->config;
    int experts = config->routing.experts;
    write_tensor(writer, layer, "mlp.gate.weight", experts, config->hidden);
    if (config->has_router_bias) {
        write_tensor(writer, layer, "mlp.gate.e_score_correction_bias", 0, experts);
    }
    if (config->shared_width) write_mlp(writer, layer, "mlp.shared_experts", config->shared_width);
    if (writer->how->fused_experts) {
        write_fused(writer, layer, false);
        write_fused(writer, layer, true);
        return;
    }
    for (int expert = 0; expert < experts; expert++) {
        char *module = string_format("mlp.experts.%d", expert);
        write_mlp(writer, layer, module, config->expert_width);
        free(module);
    }
}

static void write_layer(Writer *writer, int layer) {
    const ModelConfig *config = &writer->config;
    MlaShape s = config->mla.shape;
    int hidden = config->hidden, rank = config->mla.q_lora_rank,
        queries = s.heads * (s.nope + s.rope);
    write_tensor(writer, layer, "input_layernorm.weight", 0, hidden);
    if (rank) {
        write_tensor(writer, layer, "self_attn.q_a_proj.weight", rank, hidden);
        write_tensor(writer, layer, "self_attn.q_a_layernorm.weight", 0, rank);
        write_tensor(writer, layer, "self_attn.q_b_proj.weight", queries, rank);
    } else {
        write_tensor(writer, layer, "self_attn.q_proj.weight", queries, hidden);
    }
    write_tensor(writer, layer, "self_attn.kv_a_proj_with_mqa.weight", s.latent + s.rope, hidden);
    write_tensor(writer, layer, "self_attn.kv_a_layernorm.weight", 0, s.latent);
    write_tensor(writer, layer, "self_attn.kv_b_proj.weight", s.heads * (s.nope + s.value),
                 s.latent);
    write_tensor(writer, layer, "self_attn.o_proj.weight", hidden, s.heads * s.value);
    write_tensor(writer, layer, "post_attention_layernorm.weight", 0, hidden);
    if (config->has_experts[layer]) write_experts(writer, layer);
    if (!config->has_experts[layer]) write_mlp(writer, layer, "mlp", config->dense_width);
}

static void write_model(Writer *writer) {
    const ModelConfig *config = &writer->config;
    int hidden = config->hidden, mtp = config->full_layers;
    write_tensor(writer, -1, "model.embed_tokens.weight", config->vocabulary, hidden);
    write_tensor(writer, -1, "model.norm.weight", 0, hidden);
    if (!config->tied_head) write_tensor(writer, -1, "lm_head.weight", config->vocabulary, hidden);
    for (int layer = 0; layer < mtp + config->has_mtp; layer++) write_layer(writer, layer);
    if (!config->has_mtp) return;
    write_tensor(writer, mtp, "enorm.weight", 0, hidden);
    write_tensor(writer, mtp, "hnorm.weight", 0, hidden);
    write_tensor(writer, mtp, "eh_proj.weight", hidden, 2 * hidden);
    write_tensor(writer, mtp, "shared_head.norm.weight", 0, hidden);
    if (!writer->how->mtp_tables) return;
    write_tensor(writer, mtp, "embed_tokens.weight", config->vocabulary, hidden);
    write_tensor(writer, mtp, "shared_head.head.weight", config->vocabulary, hidden);
}

static bool write_json(const char *folder, const char *name, const json_t *value, Error *err) {
    char *path = path_join(folder, name);
    bool ok =
        json_dump_file(value, path, JSON_INDENT(2)) == 0 || error_run(err, "cannot write %s", path);
    free(path);
    return ok;
}

bool generate_model(const char *folder, const json_t *config, const GeneratedModel *how,
                    Error *err) {
    Writer writer = {.folder = folder, .how = how};
    if (!folder_create(folder, err) || !write_json(folder, "config.json", config, err) ||
        !config_load(&writer.config, folder, &(ModelOptions){0}, err)) {
        return false;
    }
    writer.header = json_object();
    writer.weight_map = json_object();
    write_model(&writer);
    finish_shard(&writer);
    json_t *index = json_pack("{so}", "weight_map", writer.weight_map);
    bool ok = !writer.failed || error_run(err, "cannot write to %s: %s", folder, strerror(errno));
    if (ok && how->shard_bytes) ok = write_json(folder, "model.safetensors.index.json", index, err);
    json_decref(index);
    json_decref(writer.header);
    return ok;
}
