#include "kernels/cpu/cpu.h"
#include "kernels/cpu/vector.h"

// Of softmax(logits / temperature).
typedef struct {
    double log_sum; // of exp((logit - peak) / temperature)
    double entropy;
} LogitSummary;

VECTORIZED static LogitSummary softmax_of(const float *logits, int count, float peak,
                                          float temperature) {
    double sum = 0, moment = 0;
    float factor = 1 / temperature;
#pragma omp simd reduction(+ : sum, moment)
    for (int i = 0; i < count; i++) {
        float exponent = (logits[i] - peak) * factor, weight = exp_nonpositive(exponent);
        sum += weight;
        moment += weight * (weight > 0 ? exponent : 0); // a logit may be -inf
    }
    return (LogitSummary){.log_sum = log(sum), .entropy = log(sum) - moment / sum};
}

VECTORIZED static bool all_finite(const float *values, size_t count) {
    int others = 0;
#pragma omp simd reduction(| : others)
    for (size_t i = 0; i < count; i++) others |= !(fabsf(values[i]) < INFINITY);
    return !others;
}

void cpu_check_finite(CpuDevice *device, const CheckFiniteArgs *args) {
    size_t rows = args->live ? min_int(*args->live, args->rows) : args->rows;
    if (!all_finite(args->values, rows * args->width))
        device_fail(&device->base, "%s", args->message);
}

static void argmax_row(const void *context, int row, void *workspace) {
    (void)workspace;
    const ArgmaxArgs *args = context;
    const float *logits = args->logits + (size_t)row * args->vocabulary;
    int best = args->token[row] = vector_argmax(logits, args->vocabulary);
    if (args->confidence) {
        args->confidence[row] = exp(-softmax_of(logits, args->vocabulary, logits[best], 1).log_sum);
    }
}

void cpu_argmax(CpuDevice *device, const ArgmaxArgs *args) {
    for_each_row(device, argmax_row, args, args->rows, args->vocabulary);
}

// The weight of the tokens whose logit is at least `floor`. Without weights each counts as 1.
VECTORIZED static double weight_from(float floor, const float *logits, const float *weights,
                                     int count) {
    double sum = 0;
    if (!weights) {
#pragma omp simd reduction(+ : sum)
        for (int i = 0; i < count; i++) sum += logits[i] >= floor;
        return sum;
    }
#pragma omp simd reduction(+ : sum)
    for (int i = 0; i < count; i++) sum += weights[i] * (logits[i] >= floor);
    return sum;
}

// Numbers the floats in ascending order.
static float float_of_rank(uint32_t rank) {
    return float_from_bits(rank >> 31 ? rank & 0x7fffffffu : ~rank);
}

// Zeroes the probabilities of all but the fewest likeliest tokens whose weight reaches `needed`,
// and returns the sum of the rest. It bisects for the lowest logit kept, which needs no sort.
static double keep_likeliest(float *probabilities, const float *logits, const float *weights,
                             int count, double needed) {
    uint32_t rank = 0;
    for (uint32_t bit = 1u << 31; bit; bit >>= 1) {
        double weight = weight_from(float_of_rank(rank | bit), logits, weights, count);
        if (weight >= needed && weight > 0) rank |= bit;
    }
    float floor = float_of_rank(rank);
    double sum = 0;
    for (int i = 0; i < count; i++) {
        if (logits[i] < floor) probabilities[i] = 0;
        sum += probabilities[i];
    }
    return sum;
}

static void distribution_row(const void *context, int row, void *workspace) {
    (void)workspace;
    const DistributionArgs *args = context;
    int count = args->vocabulary;
    const float *logits = args->logits + (size_t)row * count;
    float *probabilities = args->probabilities + (size_t)row * count;
    Sampling sampling = args->sampling[row];
    int best = vector_argmax(logits, count);
    if (sampling.temperature == 0) {
        memset(probabilities, 0, count * sizeof(float));
        probabilities[best] = 1;
        return;
    }
    if (logits == probabilities) logits = memcpy(workspace, logits, count * sizeof(float));
    double sum = vector_exp(probabilities, logits, logits[best], 1 / sampling.temperature, count);
    if (sampling.top_k > 0 && sampling.top_k < count) {
        sum = keep_likeliest(probabilities, logits, NULL, count, sampling.top_k);
    }
    if (sampling.top_p < 1) {
        sum = keep_likeliest(probabilities, logits, probabilities, count, sampling.top_p * sum);
    }
    vector_scale(probabilities, probabilities, 1 / sum, count);
}

void cpu_distribution(CpuDevice *device, const DistributionArgs *args) {
    if (!scratch_holds(device, &device->per_thread, args->vocabulary * sizeof(float))) return;
    for_each_row(device, distribution_row, args, args->rows, args->vocabulary);
}

static void token_stats_row(const void *context, int row, void *workspace) {
    (void)workspace;
    const TokenStatsArgs *args = context;
    int count = args->vocabulary;
    const float *logits = args->logits + (size_t)row * count;
    float peak = logits[vector_argmax(logits, count)], own = logits[args->token[row]];
    float temperature = args->sampling[row].temperature > 0 ? args->sampling[row].temperature : 1;
    LogitSummary plain = softmax_of(logits, count, peak, 1);
    LogitSummary tempered = temperature == 1 ? plain : softmax_of(logits, count, peak, temperature);
    args->stats[row] = (TokenStats){
        .logprob = own - peak - plain.log_sum,
        .top_logprob = -plain.log_sum,
        .tempered_logprob = (own - peak) / temperature - tempered.log_sum,
        .tempered_entropy = tempered.entropy,
        .rank = weight_from(nextafterf(own, INFINITY), logits, NULL, count),
    };
}

void cpu_token_stats(CpuDevice *device, const TokenStatsArgs *args) {
    for_each_row(device, token_stats_row, args, args->rows, args->vocabulary);
}

typedef struct {
    const float *kept, *removed;
    float weight;
} HostDifference;

static float difference_at(const HostDifference *difference, int token) {
    float value = difference->weight * difference->kept[token];
    if (difference->removed) value -= difference->removed[token];
    return value > 0 ? value : 0;
}

static double difference_mass(const HostDifference *difference, int count) {
    double mass = 0;
    for (int token = 0; token < count; token++) mass += difference_at(difference, token);
    return mass;
}

static void draw_one(const void *context, int index, void *workspace) {
    (void)workspace;
    const DrawArgs *args = context;
    Draw draw = args->draws[index];
    int count = args->vocabulary;
    HostDifference difference = {args->kept + (size_t)draw.kept_row * count, NULL, draw.weight};
    if (draw.removed_row != NO_ROW) {
        difference.removed = args->removed + (size_t)draw.removed_row * count;
    }
    double mass = difference_mass(&difference, count);
    if (args->mass) args->mass[index] = mass;
    if (mass == 0) {
        difference = (HostDifference){difference.kept, NULL, 1};
        mass = difference_mass(&difference, count);
    }
    args->token[index] = 0;
    double target = draw.uniform * mass, sum = 0;
    for (int token = 0; token < count && sum <= target; token++) {
        float value = difference_at(&difference, token);
        if (value > 0) args->token[index] = token;
        sum += value;
    }
}

void cpu_draw(CpuDevice *device, const DrawArgs *args) {
    for_each_row(device, draw_one, args, args->count, args->vocabulary);
}
