#include "analysis/stats/stalls.h"

#include "base/random.h"
#include "base/text.h"

#include <math.h>

#define SIZE_CLASS 1.15 // steps are alike if each of their sizes lies within this factor
#define USUAL_SPAN 1.5  // of the times of such steps
enum { LEAST_ALIKE = 4, LEAST_STEPS = 16 };

typedef struct {
    uint64_t work;
    double time;
} TimedStep;

static int by_work_then_time(const void *first, const void *second) {
    const TimedStep *a = first, *b = second;
    if (a->work != b->work) return a->work < b->work ? -1 : 1;
    return (a->time > b->time) - (a->time < b->time);
}

static size_t list_decode_steps(const Table *table, TimedStep *steps) {
    static const char *const sizes[] = {"requests", "rows", "prefill_rows", "context_tokens",
                                        "floor_bytes"};
    char **kinds = table_texts(table, "kind");
    const double *times = table_reals(table, "total_us");
    const Column *columns[COUNT_OF(sizes)];
    for (size_t i = 0; i < COUNT_OF(sizes); i++) columns[i] = table_column(table, sizes[i]);
    size_t count = 0;
    for (size_t row = 0; kinds && times && row < table->rows; row++) {
        if (!string_equals(kinds[row], "decode") || !isfinite(times[row])) continue;
        uint64_t work = 0;
        for (size_t i = 0; i < COUNT_OF(sizes); i++) {
            double size = column_number(columns[i], row);
            if (!(size > 0 && isfinite(size))) size = 0;
            work = random_key(work, (uint64_t)(log1p(size) / log(SIZE_CLASS)));
        }
        steps[count++] = (TimedStep){work, times[row]};
    }
    return count;
}

double stall_share(const Table *table) {
    if (!table || table->rows == 0) return NAN;
    TimedStep *steps = NEW(TimedStep, table->rows);
    size_t count = list_decode_steps(table, steps), judged = 0;
    qsort(steps, count, sizeof *steps, by_work_then_time);
    double total = 0, stalled = 0;
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && steps[end].work == steps[first].work) end++;
        if (end - first < LEAST_ALIKE) continue;
        double usual = USUAL_SPAN * steps[first + (end - first) / 4].time;
        for (size_t i = first; i < end; i++, judged++) {
            total += steps[i].time;
            stalled += fmax(0, steps[i].time - usual);
        }
    }
    free(steps);
    return judged >= LEAST_STEPS ? stalled / total : NAN;
}
