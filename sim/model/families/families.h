// The architectures that specsim computes, by model_type.
#pragma once

#include "sim/model/families/config.h"

typedef struct Family {
    const char *name;
    const char *defaults; // JSON: the values of absent keys, as in the family's config class
    const struct AttentionType *attention;
    // NULL: every layer is dense.
    void (*read_experts)(const ConfigReader *reader, const struct Family *family,
                         ModelConfig *config);
    const struct Family *base; // supplies the remaining defaults
    bool scales_or_normalizes; // DeepSeek-V2's router does one or the other, never both
    bool always_interleaved;   // the family's source ignores rope_interleave
    bool always_qkv_bias;      // queries, keys and values have biases, and the output has none
    bool head_norms;           // q_norm and k_norm
    bool window_everywhere;    // a sliding window, if there is one, is every layer's
} Family;

// NULL after a refusal that lists the supported families.
const Family *family_find(const ConfigReader *reader);
const Family *family_named(const char *name); // or NULL
void family_add_defaults(const Family *family, json_t *config);
