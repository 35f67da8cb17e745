#include "sim/engine/kernel_times.h"

#include "base/text.h"
#include "sim/engine/tables.h"

#include <gsl/gsl_sort_double.h>
#include <gsl/gsl_statistics_double.h>

typedef struct KernelSamples {
    char *phase, *operation, *kernel;
    double *microseconds;
    size_t count, capacity;
} KernelSamples;

static KernelSamples *samples_for(KernelTimes *times, const KernelTime *time) {
    for (size_t i = 0; i < times->count; i++) {
        KernelSamples *samples = &times->items[i];
        if (string_equals(samples->operation, time->operation) &&
            string_equals(samples->phase, time->phase) &&
            string_equals(samples->kernel, time->kernel)) {
            return samples;
        }
    }
    times->items = grow(times->items, &times->capacity, times->count + 1, sizeof(KernelSamples));
    times->items[times->count] = (KernelSamples){.phase = string_copy(time->phase),
                                                 .operation = string_copy(time->operation),
                                                 .kernel = string_copy(time->kernel)};
    return &times->items[times->count++];
}

void kernel_times_add(void *context, const KernelTime *time) {
    KernelSamples *samples = samples_for(context, time);
    samples->microseconds =
        grow(samples->microseconds, &samples->capacity, samples->count + 1, sizeof(double));
    samples->microseconds[samples->count++] = time->microseconds;
}

void kernel_times_record(KernelTimes *times, Record *record) {
    Table *table = record_add_table(record, &kernel_schema);
    for (size_t i = 0; i < times->count; i++) {
        const KernelSamples *samples = &times->items[i];
        double *sorted = samples->microseconds;
        size_t count = samples->count;
        gsl_sort(sorted, 1, count);
        KernelRow row = {.phase = samples->phase,
                         .operation = samples->operation,
                         .kernel = samples->kernel,
                         .count = (int32_t)count,
                         .median_us = gsl_stats_median_from_sorted_data(sorted, 1, count),
                         .p90_us = gsl_stats_quantile_from_sorted_data(sorted, 1, count, 0.9),
                         .p99_us = gsl_stats_quantile_from_sorted_data(sorted, 1, count, 0.99),
                         .total_us = gsl_stats_mean(sorted, 1, count) * (double)count};
        table_append(table, &kernel_schema, &row);
    }
}

void kernel_times_free(KernelTimes *times) {
    for (size_t i = 0; i < times->count; i++) {
        KernelSamples *samples = &times->items[i];
        free(samples->phase);
        free(samples->operation);
        free(samples->kernel);
        free(samples->microseconds);
    }
    free(times->items);
    *times = (KernelTimes){0};
}
