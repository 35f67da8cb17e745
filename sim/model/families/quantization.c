#include "sim/model/families/quantization.h"

#include "base/file.h"
#include "kernels/tensor.h"

#include <fnmatch.h>
#include <oniguruma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { WHOLE_ROW = 1 << 30, MAX_MODULE_PATTERNS = 1 << 14 };

static const struct {
    const char *name;
    int bits, block, scale_bits; // of the formats that no kernel takes
} formats[] = {
    [QUANTIZATION_FP8] = {.name = "fp8"},
    [QUANTIZATION_INT4] = {.name = "int4"},
    [QUANTIZATION_NVFP4] = {.name = "nvfp4", .bits = 4, .block = 16, .scale_bits = 8},
    [QUANTIZATION_MXFP4] = {.name = "mxfp4", .bits = 4, .block = 32, .scale_bits = 8},
};

// Of a layer. The first expert stands for all.
static const char *const projections[] = {
    "self_attn.q_proj",
    "self_attn.k_proj",
    "self_attn.v_proj",
    "self_attn.o_proj",
    "self_attn.q_a_proj",
    "self_attn.q_b_proj",
    "self_attn.kv_a_proj_with_mqa",
    "self_attn.indexer.wq_b",
    "self_attn.indexer.wk",
    "mlp.gate_proj",
    "mlp.down_proj",
    "mlp.shared_experts.gate_proj",
    "mlp.shared_experts.down_proj",
    "mlp.experts.0.gate_proj",
    "mlp.experts.0.down_proj",
};

const char *quantization_name(QuantizationKind kind) {
    return formats[kind].name;
}

double quantization_unsupported_bits(QuantizationKind kind) {
    if (!formats[kind].bits) return 0;
    return formats[kind].bits + (double)formats[kind].scale_bits / formats[kind].block;
}

bool quantization_check(const Quantization *quantization, const char *path, Error *err) {
    if (!formats[quantization->kind].bits) return true;
    return error_input(err,
                       "%s: the weights are %s, which specsim can inspect but not run: use the "
                       "model's bf16, block FP8 or INT4 checkpoint",
                       path, quantization->kind == QUANTIZATION_NVFP4 ? "NVFP4" : "MXFP4");
}

bool quantization_covers(const Quantization *quantization, const char *tensor_name) {
    if (quantization->kind == QUANTIZATION_NONE) return false;
    const char *layers = strstr(tensor_name, "layers.");
    char *rest = NULL;
    long layer = layers ? strtol(layers + strlen("layers."), &rest, 10) : -1;
    if (layer < 0 || layer > MAX_MODEL_LAYERS || *rest != '.') return true;
    for (size_t i = 0; i < COUNT_OF(projections); i++) {
        if (string_starts_with(rest + 1, projections[i]))
            return !(quantization->left_out[layer] >> i & 1);
    }
    return true;
}

// compressed-tensors has names, the class Linear, and "re:" before a regular expression; the others
// have shell patterns, and a module stands for all within it. Negative if the expression fails.
static int pattern_matches(const char *pattern, regex_t *expression, const char *name) {
    size_t length = strlen(name), own = strlen(pattern);
    const UChar *start = (const UChar *)name;
    if (expression) {
        int found = onig_match(expression, start, start + length, start, NULL, ONIG_OPTION_NONE);
        return found == ONIG_MISMATCH ? 0 : found < 0 ? -1 : 1;
    }
    if (strpbrk(pattern, "*?[")) return fnmatch(pattern, name, 0) == 0;
    return string_equals(pattern, "Linear") ||
           (own <= length && memcmp(pattern, name, own) == 0 && (!name[own] || name[own] == '.'));
}

// Sets the bits of the projections that the pattern names. False if it is no valid pattern.
static bool mark_matches(uint32_t *marks, int layers, const char *pattern) {
    regex_t *expression = NULL;
    if (string_starts_with(pattern, "re:")) {
        const UChar *text = (const UChar *)pattern + strlen("re:");
        OnigEncoding encoding = ONIG_ENCODING_UTF8;
        onig_initialize(&encoding, 1);
        if (onig_new(&expression, text, text + strlen((const char *)text), ONIG_OPTION_NONE,
                     encoding, ONIG_SYNTAX_PERL, NULL) != ONIG_NORMAL) {
            return false;
        }
    }
    // A multimodal checkpoint nests the names in one of two ways.
    static const char *const bodies[] = {"model", "language_model.model", "model.language_model"};
    int found = 0;
    for (int i = 0; found >= 0 && i < (layers + 1) * (int)COUNT_OF(bodies); i++) {
        int layer = i / (int)COUNT_OF(bodies);
        char name[128];
        int scope =
            snprintf(name, sizeof name, "%s.layers.%d.", bodies[i % COUNT_OF(bodies)], layer);
        for (size_t j = 0; found >= 0 && j < COUNT_OF(projections); j++) {
            memcpy(name + scope, projections[j], strlen(projections[j]) + 1);
            found = pattern_matches(pattern, expression, name);
            if (found > 0) marks[layer] |= 1u << j;
        }
    }
    onig_free(expression);
    return found >= 0;
}

static void mark_listed(uint32_t *marks, int layers, const ConfigReader *section, const char *key) {
    const json_t *list = config_value(section, key);
    if (list && (!json_is_array(list) || json_array_size(list) > MAX_MODULE_PATTERNS)) {
        config_refuse(section, key, "must be a list of at most %d names", MAX_MODULE_PATTERNS);
    }
    for (size_t i = 0; i < json_array_size(list) && !config_failed(section); i++) {
        const char *pattern = json_string_value(json_array_get(list, i));
        if (pattern && mark_matches(marks, layers, pattern)) continue;
        config_refuse(section, key, "entry %zu is neither a name nor a valid pattern", i + 1);
    }
}

static void read_block_fp8(Quantization *quantization, const ConfigReader *section) {
    quantization->kind = QUANTIZATION_FP8;
    config_choice(section, "fmt", (const char *const[]){"e4m3", NULL});
    quantization->power_of_two_scales =
        string_equals(config_text_or(section, "scale_fmt", ""), "ue8m0");
    const json_t *block = config_value(section, "weight_block_size");
    if (json_array_size(block) != 2 || json_number_value(json_array_get(block, 0)) != FP8_BLOCK ||
        json_number_value(json_array_get(block, 1)) != FP8_BLOCK) {
        config_refuse(section, "weight_block_size", "must be [%d, %d]: no other FP8 is supported",
                      FP8_BLOCK, FP8_BLOCK);
    }
}

// The two differ in their blocks.
static QuantizationKind fp4_kind(const ConfigReader *weights) {
    int block = config_int(weights, "group_size", 1, WHOLE_ROW);
    if (block == formats[QUANTIZATION_NVFP4].block) return QUANTIZATION_NVFP4;
    if (block != formats[QUANTIZATION_MXFP4].block) {
        config_refuse(weights, "group_size", "must be 16 (NVFP4) or 32 (MXFP4) for 4-bit floats");
    }
    return QUANTIZATION_MXFP4;
}

static void read_int4(Quantization *quantization, const ConfigReader *group,
                      const ConfigReader *weights) {
    quantization->kind = QUANTIZATION_INT4;
    if (config_value(group, "input_activations")) {
        config_refuse(group, "input_activations",
                      "must be null: INT4 is supported for weights alone");
    }
    if (!config_bool_or(weights, "symmetric", true)) {
        config_refuse(weights, "symmetric", "must be true: zero points are not supported");
    }
    // These two orders leave the columns where they are.
    if (!json_is_false(config_value(weights, "actorder"))) {
        config_choice(weights, "actorder", (const char *const[]){"weight", "static", NULL});
    }
    bool by_row =
        config_choice(weights, "strategy", (const char *const[]){"group", "channel", NULL});
    quantization->group_size = by_row ? WHOLE_ROW : config_int(weights, "group_size", 1, WHOLE_ROW);
    if (quantization->group_size % INT4_BLOCK != 0) {
        config_refuse(weights, "group_size", "must be a multiple of %d", INT4_BLOCK);
    }
}

static void read_compressed_tensors(Quantization *quantization, const ConfigReader *section,
                                    int layers) {
    ConfigReader groups = config_section(section, "config_groups");
    if (json_object_size(groups.object) != 1) {
        config_refuse(section, "config_groups",
                      "must have one group: mixed schemes are not supported");
        return;
    }
    ConfigReader group =
        config_section(&groups, json_object_iter_key(json_object_iter((json_t *)groups.object)));
    ConfigReader weights = config_section(&group, "weights");
    int bits = config_int(&weights, "num_bits", 1, 32);
    if (bits != 4) {
        config_refuse(&weights, "num_bits",
                      "%d is not supported: of compressed-tensors, only INT4 runs", bits);
    }
    if (config_choice(&weights, "type", (const char *const[]){"int", "float", NULL})) {
        quantization->kind = fp4_kind(&weights);
    } else {
        config_choice(section, "format", (const char *const[]){"pack-quantized", NULL});
        read_int4(quantization, &group, &weights);
    }
    if (!config_value(&group, "targets")) return;
    mark_listed(quantization->left_out, layers, &group, "targets");
    for (int layer = 0; layer <= layers; layer++) quantization->left_out[layer] ^= UINT32_MAX;
}

static void read_modelopt(Quantization *quantization, const ConfigReader *section) {
    const char *algorithm = config_text_or(section, "quant_algo", NULL);
    if (!algorithm) return; // only the cache is quantised
    if (strcasestr(algorithm, "NVFP4")) {
        quantization->kind = QUANTIZATION_NVFP4;
    } else if (strcasestr(algorithm, "MXFP4")) {
        quantization->kind = QUANTIZATION_MXFP4;
    } else {
        config_refuse(section, "quant_algo",
                      "\"%.60s\" is not supported: use a bf16, fp16, fp32, "
                      "block FP8 or compressed-tensors INT4 checkpoint",
                      algorithm);
    }
}

static void read_quark(Quantization *quantization, const ConfigReader *section) {
    ConfigReader global = config_section(section, "global_quant_config");
    ConfigReader weights = config_section(&global, "weight");
    config_choice(&weights, "dtype", (const char *const[]){"fp4", NULL});
    quantization->kind = fp4_kind(&weights);
}

static void read_section(Quantization *quantization, const ConfigReader *section, int layers) {
    bool modelopt = json_object_get(section->object, "quant_algo");
    const char *method = config_text_or(section, "quant_method", "");
    if (string_equals(method, "fp8")) {
        read_block_fp8(quantization, section);
        return; // its releases leave out only what the loader does
    }
    if (modelopt) {
        read_modelopt(quantization, section);
    } else if (string_equals(method, "compressed-tensors")) {
        read_compressed_tensors(quantization, section, layers);
    } else if (string_equals(method, "quark")) {
        read_quark(quantization, section);
    } else if (string_equals(method, "mxfp4")) {
        quantization->kind = QUANTIZATION_MXFP4;
    } else if (string_equals(method, "nvfp4") || string_equals(method, "modelopt_fp4")) {
        quantization->kind = QUANTIZATION_NVFP4;
    } else {
        config_refuse(section, "quant_method",
                      "\"%.60s\" is not supported: use a bf16, fp16, fp32, "
                      "block FP8 or compressed-tensors INT4 checkpoint",
                      method);
    }
    static const char *const keys[] = {"ignore", "exclude", "exclude_modules",
                                       "modules_to_not_convert"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        mark_listed(quantization->left_out, layers, section, keys[i]);
}

// ModelOpt nests its keys under "quantization", or does not.
static void read_nested(Quantization *quantization, const ConfigReader *section, int layers) {
    ConfigReader inner = config_section(section, "quantization");
    read_section(quantization, inner.object ? &inner : section, layers);
}

// False if there is no such file.
static bool read_file_beside(Quantization *quantization, const ConfigFile *config, int layers) {
    const char *slash = strrchr(config->path, '/'), *name = slash ? slash + 1 : config->path;
    if (!string_equals(name, "config.json")) return false;
    char *path =
        string_format("%.*shf_quant_config.json", (int)(name - config->path), config->path);
    bool exists = file_exists(path);
    ConfigFile file = {0};
    if (exists && config_file_open(&file, path, config->reader.err)) {
        read_nested(quantization, &file.reader, layers);
        config_file_check(&file, config->reader.err);
    }
    config_file_close(&file);
    free(path);
    return exists;
}

void quantization_read(Quantization *quantization, const ConfigFile *file,
                       const ConfigReader *model, int layers) {
    *quantization = (Quantization){0};
    bool outer = config_value(&file->reader, "quantization_config");
    ConfigReader section = config_section(outer ? &file->reader : model, "quantization_config");
    if (config_failed(model)) return;
    bool silent = json_object_size(section.object) == 0;
    bool defers = string_starts_with(config_text_or(&section, "quant_method", ""), "modelopt") &&
                  !config_value(&section, "quant_algo");
    if ((silent || defers) && read_file_beside(quantization, file, layers)) return;
    if (!silent) read_nested(quantization, &section, layers);
}
