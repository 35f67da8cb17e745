#include "sim/experiment/batch_ranges.h"

#include <stdio.h>
#include <string.h>

#define BETWEEN_RANGES "[](),+ \t\n"

// Returns the length of the range at `text`, or 0 if there is none.
static int read_range(const char *text, BatchRange *range) {
    static const char *const layouts[] = {"%9[0-9] .. %9[0-9] : %9[0-9]%n",
                                          "%9[0-9] - %9[0-9] : %9[0-9]%n",
                                          "%9[0-9] , %9[0-9] , %9[0-9]%n"};
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        char digits[3][10];
        int length = 0;
        if (sscanf(text, layouts[i], digits[0], digits[1], digits[2], &length) != 3) continue;
        *range = (BatchRange){(int)strtol(digits[0], NULL, 10), (int)strtol(digits[1], NULL, 10),
                              (int)strtol(digits[2], NULL, 10)};
        return length;
    }
    return 0;
}

static int by_start(const void *a, const void *b) {
    return ((const BatchRange *)a)->from - ((const BatchRange *)b)->from;
}

static bool check_ranges(const BatchRanges *ranges, Error *err) {
    if (ranges->count == 0 || ranges->items[0].from != 1)
        return error_input(err, "the first range must start at 1");
    for (const BatchRange *range = ranges->items; range < ranges->items + ranges->count; range++) {
        if (range->to < range->from)
            return error_input(err, "the range %d..%d must ascend", range->from, range->to);
        if (range > ranges->items && range->from <= range[-1].to)
            return error_input(err, "two ranges hold batch size %d", range->from);
    }
    return true;
}

bool batch_ranges_parse(const char *word, BatchRanges *ranges, Error *err) {
    ranges->count = 0;
    for (const char *at = word; *(at += strspn(at, BETWEEN_RANGES));) {
        if (ranges->count == MAX_BATCH_RANGES)
            return error_input(err, "more than %d ranges", MAX_BATCH_RANGES);
        int length = read_range(at, &ranges->items[ranges->count++]);
        if (!length) {
            return error_input(err, "'%.40s' is no range; write FROM..TO:K, as in 1..16:3 17..64:2",
                               at);
        }
        at += length;
    }
    qsort(ranges->items, (size_t)ranges->count, sizeof(BatchRange), by_start);
    return check_ranges(ranges, err);
}

void batch_ranges_append(const BatchRanges *ranges, Text *out) {
    for (int i = 0; i < ranges->count; i++) {
        const BatchRange *range = &ranges->items[i];
        text_printf(out, "%s%d..%d:%d", i ? " " : "", range->from, range->to, range->draft_length);
    }
}
