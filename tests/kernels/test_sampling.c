#include "tests/support/rig.h"

TestSuite(sampling, .timeout = 60);

static const int vocabularies[] = {7, 1000, 4099, 129280};
static const Sampling settings[] = {
    {0, 1, 0},     {1, 1, 0},        {0.6f, 1, 0},    {1.5f, 1, 5}, {1, 0.5f, 0},
    {1, 1e-6f, 0}, {0.7f, 0.9f, 40}, {1, 1, 1 << 30}, {0, 0.5f, 3}, {0.01f, 1, 0},
};
enum { ROWS = COUNT_OF(settings) };

// In steps of a quarter, so that many tie, and far enough from 0 to overflow a careless exp.
static Array random_logits(Rig *rig, int vocabulary) {
    Array logits = rig_random(rig, DTYPE_FP32, ROWS, vocabulary, 3);
    for (int i = 0; i < ROWS * vocabulary; i++) {
        logits.values[i] = round(4 * logits.values[i]) / 4 + (i / vocabulary % 3 - 1) * 100;
    }
    array_store(rig, &logits);
    return logits;
}

static int first_largest(const double *values, int count) {
    int best = 0;
    for (int i = 0; i < count; i++) best = values[i] > values[best] ? i : best;
    return best;
}

static double normalise(double *values, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++) sum += values[i];
    for (int i = 0; i < count; i++) values[i] /= sum;
    return sum;
}

static double *softmax(const double *logits, int count, double temperature) {
    double *result = HOST_NEW(double, count), peak = logits[first_largest(logits, count)];
    for (int i = 0; i < count; i++) result[i] = exp((logits[i] - peak) / temperature);
    normalise(result, count);
    return result;
}

TestOnEveryDevice(sampling, argmax_takes_the_lowest_of_tied_tokens) {
    for (const int *size = vocabularies; size < vocabularies + COUNT_OF(vocabularies); size++) {
        Array logits = random_logits(rig, *size),
              confidence = rig_poisoned(rig, DTYPE_FP32, ROWS, 1);
        int32_t expected[ROWS] = {0};
        ArgmaxArgs args = {logits.data, rig_upload(rig, expected, sizeof expected), NULL, ROWS,
                           *size};
        for (int row = 0; row < ROWS; row++) {
            expected[row] = first_largest(array_row(&logits, row), *size);
            confidence.values[row] = softmax(array_row(&logits, row), *size, 1)[expected[row]];
        }
        for (int pass = 0; pass < 2; pass++, args.confidence = confidence.data) {
            op_argmax(rig->device, &args);
            cr_expect_arr_eq(rig_download(rig, args.token, sizeof expected), expected,
                             sizeof expected, "%s: vocabulary %d", rig_name(rig), *size);
        }
        expect_array(rig, &confidence, 1e-4, "vocabulary %d", *size);
    }
}

static int descending(const void *a, const void *b) {
    return (*(const double *)a < *(const double *)b) - (*(const double *)a > *(const double *)b);
}

// Keeps the `top_k` likeliest tokens, or else those whose mass reaches `top_p`, with their ties.
static void truncate_to(double *probabilities, int count, int top_k, double top_p) {
    double *sorted = duplicate(probabilities, count * sizeof *sorted), mass = 0;
    qsort(sorted, count, sizeof *sorted, descending);
    int kept = top_k;
    while (top_k == 0 && kept < count && mass < top_p) mass += sorted[kept++];
    for (int i = 0; i < count; i++) probabilities[i] *= probabilities[i] >= sorted[kept - 1];
    normalise(probabilities, count);
    free(sorted);
}

static void reference_distribution(double *to, const double *logits, int count, Sampling sampling) {
    if (sampling.temperature == 0) {
        memset(to, 0, count * sizeof *to);
        to[first_largest(logits, count)] = 1;
        return;
    }
    memcpy(to, softmax(logits, count, sampling.temperature), count * sizeof *to);
    if (sampling.top_k > 0) truncate_to(to, count, min_int(sampling.top_k, count), 1);
    if (sampling.top_p < 1) truncate_to(to, count, 0, sampling.top_p);
}

TestOnEveryDevice(sampling, distributions_apply_temperature_then_top_k_then_top_p) {
    for (const int *size = vocabularies; size < vocabularies + COUNT_OF(vocabularies); size++) {
        Array logits = random_logits(rig, *size),
              result = rig_poisoned(rig, DTYPE_FP32, ROWS, *size);
        device_reserve_scratch(rig->device, &(DeviceLimits){.rows = ROWS, .vocabulary = *size});
        op_distribution(rig->device,
                        &(DistributionArgs){logits.data, rig_upload(rig, settings, sizeof settings),
                                            result.data, ROWS, *size});
        for (int row = 0; row < ROWS; row++) {
            reference_distribution(array_row(&result, row), array_row(&logits, row), *size,
                                   settings[row]);
        }
        expect_array(rig, &result, 1e-4, "vocabulary %d", *size);
    }
}

static void expect_stats(Rig *rig, TokenStats stats, const double *logits, int count, int token,
                         double temperature) {
    const double *plain = softmax(logits, count, 1),
                 *tempered = softmax(logits, count, temperature);
    int best = first_largest(logits, count), rank = 0;
    double entropy = 0;
    for (int i = 0; i < count; i++) {
        rank += logits[i] > logits[token];
        if (tempered[i] > 0) entropy -= tempered[i] * log(tempered[i]);
    }
    const double expected[] = {log(plain[token]), log(plain[best]),
                               log(tempered[best]) + (logits[token] - logits[best]) / temperature,
                               entropy, rank};
    const double actual[] = {stats.logprob, stats.top_logprob, stats.tempered_logprob,
                             stats.tempered_entropy, stats.rank};
    for (size_t i = 0; i < COUNT_OF(actual); i++) {
        cr_expect(fabs(actual[i] - expected[i]) <= 1e-4 + 1e-6 * fabs(expected[i]),
                  "%s: vocabulary %d, temperature %g, field %zu: %g, not %g", rig_name(rig), count,
                  temperature, i, actual[i], expected[i]);
    }
}

TestOnEveryDevice(sampling, token_statistics_match_float64) {
    for (const int *size = vocabularies; size < vocabularies + COUNT_OF(vocabularies); size++) {
        Array logits = random_logits(rig, *size);
        int32_t token[ROWS];
        for (int row = 0; row < ROWS; row++) token[row] = rng_between(&rig->rng, 0, *size - 1);
        TokenStats blank[ROWS] = {0};
        TokenStatsArgs args = {.logits = logits.data,
                               .token = rig_upload(rig, token, sizeof token),
                               .sampling = rig_upload(rig, settings, sizeof settings),
                               .stats = rig_upload(rig, blank, sizeof blank),
                               .rows = ROWS,
                               .vocabulary = *size};
        op_token_stats(rig->device, &args);
        const TokenStats *stats = rig_download(rig, args.stats, sizeof blank);
        for (int row = 0; row < ROWS; row++) {
            double temperature = settings[row].temperature > 0 ? settings[row].temperature : 1;
            expect_stats(rig, stats[row], array_row(&logits, row), *size, token[row], temperature);
        }
    }
}

// Half the tokens of each row have no mass.
static Array random_probabilities(Rig *rig, int rows, int vocabulary) {
    Array array = rig_random(rig, DTYPE_FP32, rows, vocabulary, 1);
    for (int i = 0; i < rows * vocabulary; i++) array.values[i] = fmax(array.values[i], 0);
    for (int row = 0; row < rows; row++) {
        array_row(&array, row)[vocabulary / 2] = 1;
        normalise(array_row(&array, row), vocabulary);
    }
    array_store(rig, &array);
    return array;
}

// Checks that the token's share of the cumulative sum holds the uniform, and returns the mass.
static double expect_draw(Rig *rig, const Array *rows, Draw draw, int token) {
    int count = (int)rows->width;
    const double *kept = array_row(rows, draw.kept_row);
    double *shares = NEW(double, count), before = 0;
    for (int i = 0; i < count; i++) {
        double removed = draw.removed_row == NO_ROW ? 0 : array_row(rows, draw.removed_row)[i];
        shares[i] = fmax(draw.weight * kept[i] - removed, 0);
    }
    double mass = normalise(shares, count);
    if (mass == 0) memcpy(shares, kept, count * sizeof *shares);
    cr_assert(token >= 0 && token < count);
    for (int i = 0; i < token; i++) before += shares[i];
    cr_expect(shares[token] > 0 && draw.uniform >= before - 2e-6 &&
                  draw.uniform <= before + shares[token] + 2e-6,
              "%s: vocabulary %d: %g drew token %d, which starts at %g", rig_name(rig), count,
              draw.uniform, token, before);
    free(shares);
    return mass;
}

TestOnEveryDevice(sampling, draws_invert_the_cumulative_sum) {
    enum { DRAWS = 36 };
    for (const int *size = vocabularies; size < vocabularies + COUNT_OF(vocabularies); size++) {
        Array rows = random_probabilities(rig, 2, *size),
              mass = rig_poisoned(rig, DTYPE_FP32, DRAWS, 1);
        Draw draws[DRAWS];
        for (int i = 0; i < DRAWS; i++) {
            float uniform = i < 6 ? 0 : i < 12 ? nextafterf(1, 0) : rng_uniform(&rig->rng);
            draws[i] = (Draw){i % 2, i % 3 - 1, i % 4 < 2 ? 1 : 0.5f, uniform};
        }
        int32_t blank[DRAWS] = {0};
        DrawArgs args = {.kept = rows.data,
                         .removed = rows.data,
                         .draws = rig_upload(rig, draws, sizeof draws),
                         .token = rig_upload(rig, blank, sizeof blank),
                         .mass = mass.data,
                         .count = DRAWS,
                         .vocabulary = *size};
        op_draw(rig->device, &args);
        const int32_t *token = rig_download(rig, args.token, sizeof blank);
        for (int i = 0; i < DRAWS; i++)
            mass.values[i] = expect_draw(rig, &rows, draws[i], token[i]);
        expect_array(rig, &mass, 1e-4, "vocabulary %d", *size);
    }
}

TestOnEveryDevice(sampling, nan_gives_a_token_inside_the_vocabulary) {
    enum { VOCABULARY = 3000 };
    Array poisoned = rig_poisoned(rig, DTYPE_FP32, 1, VOCABULARY);
    int32_t *token = rig_upload(rig, (int32_t[]){-1, -1}, 2 * sizeof *token);
    const Draw *draw = rig_upload(rig, &(Draw){0, NO_ROW, 1, 0.5f}, sizeof *draw);
    op_argmax(rig->device, &(ArgmaxArgs){poisoned.data, token, NULL, 1, VOCABULARY});
    op_draw(rig->device, &(DrawArgs){poisoned.data, NULL, draw, token + 1, NULL, 1, VOCABULARY});
    const int32_t *result = rig_download(rig, token, 2 * sizeof *token);
    for (int i = 0; i < 2; i++)
        cr_expect(result[i] >= 0 && result[i] < VOCABULARY, "%d", result[i]);
}
