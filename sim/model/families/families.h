// The architectures that specsim computes, by model_type.
#pragma once

#include "sim/model/families/config_reader.h"

typedef struct Family {
    const char *name;
    const char *defaults; // JSON: the values of absent keys, as in the family's config class
    const struct AttentionType *attention;
    const struct Family *base; // supplies the remaining defaults
    bool scales_or_normalizes; // DeepSeek-V2's router does one or the other, never both
    bool always_interleaved;   // the family's source ignores rope_interleave
} Family;

// NULL after a refusal that lists the supported families.
const Family *family_find(const ConfigReader *reader);
const Family *family_named(const char *name); // or NULL
void family_add_defaults(const Family *family, json_t *config);
