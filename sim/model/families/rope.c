// Rotary embeddings: plain, linear, YaRN (Peng et al. 2023) and Llama 3's.
#include "sim/model/families/rope.h"

#include <float.h>
#include <limits.h>
#include <math.h>

typedef enum { ROPE_PLAIN, ROPE_LINEAR, ROPE_YARN, ROPE_LLAMA3 } RopeType;
static const char *const rope_types[] = {"default", "linear", "yarn", "llama3", NULL};

static const double max_factor = 1e6, max_mscale = 100, max_turns = 1e6;

static double yarn_mscale(double factor, double mscale) {
    return factor <= 1 ? 1 : 0.1 * mscale * log(factor) + 1;
}

// The pair, as a fraction, that turns so many times over the trained context.
static double pair_with_turns(const ModelConfig *config, int trained_context, double turns) {
    return config->rope.width * log(trained_context / (turns * 2 * M_PI)) /
           (2 * log(config->rope.theta));
}

static void read_yarn_ramp(const ConfigReader *section, int trained_context, ModelConfig *config) {
    double fast = config_real_or(section, "beta_fast", 32, 1 / max_turns, max_turns);
    double slow = config_real_or(section, "beta_slow", 1, 1 / max_turns, max_turns);
    double start = pair_with_turns(config, trained_context, fast);
    double end = pair_with_turns(config, trained_context, slow);
    if (config_bool_or(section, "truncate", true)) {
        start = floor(start);
        end = ceil(end);
    }
    config->rope.ramp_start = fmax(start, 0);
    config->rope.ramp_end = fmin(end, config->rope.width - 1);
    if (config->rope.ramp_end == config->rope.ramp_start) config->rope.ramp_end += 0.001;
}

static void read_yarn(const ConfigReader *section, ModelConfig *config) {
    int trained_context =
        config_int_or(section, "original_max_position_embeddings", config->context, 1, INT_MAX);
    double stretch = (double)config->context / trained_context;
    double factor = config_real_or(section, "factor", stretch, 1 / max_factor, max_factor);
    double mscale = config_real_or(section, "mscale", 0, 0, max_mscale);
    double all_dim = config_real_or(section, "mscale_all_dim", 0, 0, max_mscale);
    double softmax_mscale = yarn_mscale(factor, all_dim);
    double amplitude = mscale > 0 && all_dim > 0 ? yarn_mscale(factor, mscale) / softmax_mscale
                                                 : yarn_mscale(factor, 1);
    config->rope.factor = factor;
    config->rope.trained_context = trained_context;
    config->rope.amplitude = config_real_or(section, "attention_factor", amplitude, 0, max_mscale);
    config->yarn_factor = (float)(softmax_mscale * softmax_mscale);
    read_yarn_ramp(section, trained_context, config);
}

static void read_llama3(const ConfigReader *section, ModelConfig *config) {
    Rope *rope = &config->rope;
    const char *const needed[] = {"factor", "low_freq_factor", "high_freq_factor"};
    for (size_t i = 0; i < COUNT_OF(needed); i++) {
        if (!config_value(section, needed[i])) config_refuse(section, needed[i], "is missing");
    }
    rope->factor = config_real_or(section, "factor", 1, 1, max_factor);
    rope->slow_turns = config_real_or(section, "low_freq_factor", 1, 1 / max_turns, max_turns);
    rope->fast_turns = config_real_or(section, "high_freq_factor", 1, rope->slow_turns, max_turns);
    rope->trained_context =
        config_int_or(section, "original_max_position_embeddings", config->context, 1, INT_MAX);
}

// Older configs keep these two keys beside the section, newer ones inside it.
static const ConfigReader *holder(const ConfigReader *section, const ConfigReader *outer,
                                  const char *key) {
    return config_value(section, key) ? section : outer;
}

void rope_read(const ConfigReader *reader, int width, ModelConfig *config) {
    ConfigReader section = config_section(reader, "rope_scaling");
    if (json_object_size(section.object) == 0) section = config_section(reader, "rope_parameters");
    const char *partial = "partial_rotary_factor";
    if (config_real_or(holder(&section, reader, partial), partial, 1, 0, 1) != 1) {
        config_refuse(holder(&section, reader, partial), partial, "other than 1 is not supported");
    }
    double theta =
        config_real_or(holder(&section, reader, "rope_theta"), "rope_theta", 10000, 2, 1e12);
    config->rope =
        (Rope){.width = width, .theta = theta, .factor = 1, .ramp_start = -1, .amplitude = 1};
    config->yarn_factor = 1;

    const char *type_key = config_value(&section, "rope_type") ? "rope_type" : "type";
    RopeType type = config_choice(&section, type_key, rope_types);
    if (type == ROPE_YARN) read_yarn(&section, config);
    if (type == ROPE_LLAMA3) read_llama3(&section, config);
    if (type == ROPE_LINEAR) {
        config->rope.factor = config_real_or(&section, "factor", 1, 1, max_factor);
    }
}

static float pair_frequency(const ModelConfig *config, int pair) {
    const Rope *rope = &config->rope;
    double ramp = (pair - rope->ramp_start) / (rope->ramp_end - rope->ramp_start);
    double frequency = pow(rope->theta, -2.0 * pair / config->rope.width);
    if (rope->fast_turns > 0) {
        double turns = frequency * rope->trained_context / (2 * M_PI);
        ramp = (rope->fast_turns - turns) / fmax(rope->fast_turns - rope->slow_turns, DBL_EPSILON);
    }
    double stretched = fmin(fmax(ramp, 0), 1);
    return (float)(frequency * (1 - stretched + stretched / rope->factor));
}

void config_rotations(const ModelConfig *config, int positions, float *rotations) {
    int pairs = config->rope.width / 2;
    float amplitude = (float)config->rope.amplitude;
    for (int pair = 0; pair < pairs; pair++) {
        float frequency = pair_frequency(config, pair);
        for (int position = 0; position < positions; position++) {
            float angle = (float)position * frequency; // in fp32, as the models were trained
            float *rotation = rotations + ((size_t)position * pairs + pair) * 2;
            rotation[0] = cosf(angle) * amplitude;
            rotation[1] = sinf(angle) * amplitude;
        }
    }
}
