#include "base/file.h"
#include "sim/model/checkpoint/checkpoint.h"
#include "sim/model/checkpoint/digest_cache.h"
#include "tests/support/models.h"

#include <glob.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

static const GeneratedModel single = {.type = DTYPE_BF16};
static const GeneratedModel sharded = {.type = DTYPE_BF16, .shard_bytes = 400000};

static const char *inside(const char *folder, const char *name) {
    return keep_until_exit(path_join(folder, name));
}

static WeightSource *try_source(const char *path, ModelOptions options, Error *err) {
    ModelConfig config;
    WeightSource *source = NULL;
    assert_ok(config_load(&config, path, &options, err), *err);
    weight_source_open(&source, path, &config, err);
    return source;
}

static void assert_refused(const char *path, const char *cause) {
    Error err = {0};
    cr_assert_null(try_source(path, (ModelOptions){0}, &err), "accepted despite: %s", cause);
    cr_assert_eq(err.kind, ERROR_INPUT);
    assert_contains(err.message, cause);
}

static void assert_file_refused(const void *bytes, size_t size, const char *cause) {
    SafetensorsFile file;
    Error err = {0};
    const char *path = scratch_write_bytes("bad.safetensors", bytes, size);
    cr_assert_not(safetensors_open(&file, path, &err), "accepted despite: %s", cause);
    safetensors_close(&file);
    cr_assert_eq(err.kind, ERROR_INPUT);
    assert_contains(err.message, path);
    assert_contains(err.message, cause);
}

#define TENSOR(name, shape, offsets)                                                               \
    "\"" name "\":{\"dtype\":\"F32\",\"shape\":" shape ",\"data_offsets\":" offsets "}"

Test(safetensors, a_damaged_header_is_refused) {
    static const char *const cases[][2] = {
        {TENSOR("a", "[2]", "[0,4]"), "tensor a: its shape and dtype take 8 bytes"},
        {TENSOR("a", "[2]", "[8,0]"), "two ascending offsets"},
        {TENSOR("a", "[2]", "[-8,0]"), "two ascending offsets"},
        {TENSOR("a", "[-2]", "[0,8]"), "negative"},
        {TENSOR("a", "[4294967296,4294967296]", "[0,0]"), "too large"},
        {TENSOR("a", "[1,1,1,1,1,1,1,1,1]", "[0,4]"), "at most 8 sizes"},
        {TENSOR("a", "[2]", "[12,20]"), "truncated"},
        {TENSOR("a", "[2]", "[0,8]") "," TENSOR("b", "[2]", "[4,12]"), "a and b overlap"},
        {TENSOR("a", "[2]", "[0,8]") "," TENSOR("a", "[2]", "[8,16]"), "duplicate"},
        {"\"a\":{\"shape\":[],\"data_offsets\":[0,4]}", "has no dtype"},
        {"\"a\":", "not valid JSON"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char bytes[512] = {0};
        uint64_t length = snprintf(bytes + 8, sizeof bytes - 8, "{%s}", cases[i][0]);
        memcpy(bytes, &length, sizeof length);
        assert_file_refused(bytes, 8 + length + 16, cases[i][1]);
    }
}

Test(safetensors, other_files_are_named_for_what_they_are) {
    static const char pointer[] = "version https://git-lfs.github.com/spec/v1\noid sha256:0\n";
    assert_file_refused(pointer, sizeof pointer, "git lfs pull");
    assert_file_refused("", 0, "truncated");
    assert_file_refused("PK\3\4 a zip archive", 18, "not a safetensors file");
    assert_file_refused("\0\1\0\0\0\0\0\0{}", 10, "truncated: its header needs 264 bytes");
    assert_file_refused("\1\0\0\2\0\0\0\0{}", 10, "above the limit of 32");
    assert_file_refused("\xff\xff\xff\xff\xff\xff\xff\xff{}", 10, "above the limit");
}

Test(checkpoint, a_truncated_or_missing_shard_is_refused_on_opening) {
    const char *folder = scratch_model("", sharded);
    const char *shard = inside(folder, "model-00003.safetensors");
    cr_assert_eq(truncate(shard, 100000), 0);
    assert_refused(folder, "model-00003.safetensors: truncated");
    cr_assert_eq(unlink(shard), 0);
    assert_refused(folder, "model-00003.safetensors: No such file");
}

Test(checkpoint, the_first_layers_need_only_their_shards) {
    const char *folder = scratch_model("\"num_nextn_predict_layers\": 0", sharded);
    cr_assert_eq(unlink(inside(folder, "model-00004.safetensors")), 0);
    Error err = {0};
    WeightSource *source = try_source(folder, (ModelOptions){.layers = 1}, &err);
    cr_assert_not_null(source, "%s", err.message);
    weight_source_close(source);
}

Test(checkpoint, a_missing_tensor_is_named) {
    const char *names[] = {"model.layers.1.mlp.experts.3.up_proj.weight", "lm_head.weight",
                           "model.layers.0.self_attn.kv_b_proj.weight_scale_inv",
                           "model.layers.2.eh_proj.weight"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        GeneratedModel how = {.type = DTYPE_FP8, .omit = names[i], .shard_bytes = i % 2 * 400000};
        assert_refused(scratch_model("", how), names[i]);
    }
}

Test(checkpoint, a_config_for_other_weights_is_refused) {
    const char *folder = scratch_model("", single);
    json_t *config = small_config("\"v_head_dim\": 32");
    json_dump_file(config, inside(folder, "config.json"), 0);
    json_decref(config);
    assert_refused(folder, "kv_b_proj.weight: has the shape [320, 144], but config.json implies "
                           "[256, 144]");
}

Test(checkpoint, integer_weights_are_refused) {
    const char *folder = scratch_model("", single), *path = inside(folder, "model.safetensors");
    Text bytes = {0};
    Error err = {0};
    assert_ok(file_read(path, SIZE_MAX, &bytes, &err), err);
    char *type = strstr(bytes.data + 8, "\"BF16\"");
    for (const char *other = "\"I16\" "; *other;) *type++ = *other++;
    assert_ok(file_write(path, bytes.data, bytes.length, &err), err);
    text_free(&bytes);
    assert_refused(folder, "embed_tokens.weight: has the type I16");
}

Test(checkpoint, a_config_alone_points_to_synthetic_weights) {
    assert_refused("experiments/shapes/moonlight.json", "weights = synthetic");
    assert_refused(scratch_write("a/config.json", "{\"model_type\": \"deepseek_v3\"}"),
                   "weights = synthetic");
    scratch_write("a/model.safetensors.index.json", "{\"weight_map\": {\"x\": \"../b\"}}");
    assert_refused(scratch_path("a"), "must be a file in the model's folder");
    scratch_write("a/model.safetensors.index.json", "{}");
    assert_refused(scratch_path("a"), "has no weight_map");
}

static Digest model_digest(const char *path) {
    Error err = {0};
    Digest digest;
    WeightSource *source = try_source(path, (ModelOptions){0}, &err);
    assert_ok(source && weight_source_digest(source, &digest, &err), err);
    weight_source_close(source);
    return digest;
}

static void change_last_byte(const char *path) {
    FILE *file = fopen(path, "r+b");
    cr_assert(file && fseek(file, -1, SEEK_END) == 0 && fputc(1, file) == 1 && fclose(file) == 0);
}

Test(digest, follows_the_contents_and_not_the_place) {
    const char *folder = scratch_model("", sharded);
    Digest first = model_digest(folder);
    cr_assert_str_eq(first.hex,
                     model_digest(scratch_model("\"_name_or_path\": \"x\"", sharded)).hex);
    cr_assert_str_neq(first.hex, model_digest(scratch_model("\"rope_theta\": 99", sharded)).hex);
    change_last_byte(inside(folder, "model-00002.safetensors"));
    cr_assert_str_neq(first.hex, model_digest(folder).hex);
}

Test(digest, follows_what_an_index_hides_and_not_how_it_is_written) {
    GeneratedModel how = sharded;
    how.mtp_tables = true;
    const char *folder = scratch_model("", how),
               *path = inside(folder, "model.safetensors.index.json");
    Digest first = model_digest(folder);
    json_t *index = json_load_file(path, 0, NULL);
    json_put_text(index, "note", "changes no tensor");
    cr_assert_eq(json_dump_file(index, path, JSON_SORT_KEYS | JSON_INDENT(1)), 0);
    cr_assert_str_eq(first.hex, model_digest(folder).hex);
    cr_assert_eq(json_object_del(json_object_get(index, "weight_map"),
                                 "model.layers.2.shared_head.head.weight"),
                 0);
    cr_assert_eq(json_dump_file(index, path, 0), 0);
    cr_assert_str_neq(first.hex, model_digest(folder).hex);
    json_decref(index);
}

Test(digest, of_a_sharded_checkpoint_is_that_of_format_1) {
    cr_assert_str_eq(model_digest("tests/data/families/deepseek-v2-lite").hex,
                     "81f43783cd60c7ae0f633c933c40ea51");
}

static Digest cached_digest(const char *path) {
    Error err = {0};
    Digest digest;
    assert_ok(digest_of_file_cached(path, &digest, &err), err);
    return digest;
}

Test(digest, of_a_large_file_is_remembered_until_it_changes) {
    setenv("XDG_CACHE_HOME", scratch_path("cache"), true);
    const char *path = scratch_write("large", "x"), *planted = "0123456789abcdef0123456789abcdef";
    cr_assert_eq(truncate(path, MIN_REMEMBERED_BYTES), 0);
    cr_assert_eq(unremembered_bytes(path), MIN_REMEMBERED_BYTES);
    Digest first = cached_digest(path);
    cr_assert_eq(unremembered_bytes(path), 0);
    glob_t notes;
    cr_assert_eq(glob(scratch_path("cache/specsim/digests/*"), 0, NULL, &notes), 0);
    Error err = {0};
    assert_ok(file_write(notes.gl_pathv[0], planted, strlen(planted), &err), err);
    cr_assert_str_eq(cached_digest(path).hex, planted, "the file is not read again");
    assert_ok(file_write(notes.gl_pathv[0], "012", 3, &err), err);
    cr_assert_str_eq(cached_digest(path).hex, first.hex, "a damaged note is ignored");
    globfree(&notes);
    change_last_byte(path);
    cr_assert_str_neq(cached_digest(path).hex, first.hex);
}

Test(checkpoint, an_fp8_scale_that_the_gpu_would_overflow_on_is_refused) {
    const char *folder = scratch_model("", (GeneratedModel){.type = DTYPE_FP8});
    const char *name = "model.layers.0.self_attn.o_proj.weight_scale_inv";
    SafetensorsFile file = {0};
    Device *device = NULL;
    Error err = {0};
    assert_ok(safetensors_open(&file, inside(folder, "model.safetensors"), &err), err);
    assert_ok(device_open(&device, DEVICE_CPU, 0, DTYPE_FP32, &err), err);
    const float scales[] = {255, 256, NAN};
    for (size_t i = 0; i < COUNT_OF(scales); i++) {
        FILE *stream = fopen(file.path, "r+");
        cr_assert(stream &&
                  fseek(stream, (long)safetensors_find(&file, name)->offset, SEEK_SET) == 0);
        cr_assert(fwrite(&scales[i], sizeof(float), 1, stream) == 1 && fclose(stream) == 0);
        Model model = {0};
        assert_ok(model_open(&model, device, folder, &(ModelOptions){0}, &err), err);
        cr_assert_eq(model_load(&model, MODEL_LAYERS, &err), i == 0);
        if (i > 0) assert_contains(err.message, name);
        model_close(&model);
    }
    device_close(device);
    safetensors_close(&file);
}
