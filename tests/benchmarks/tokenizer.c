// Encoding speed on one core: build/benchmarks/tokenizer MODEL TEXT_FILE
// Exits with 1 below the target. Processor time is measured, so other work disturbs it little.
#include "traces/tokenizer/tokenizer.h"
#include "base/file.h"

#include <math.h>
#include <stdio.h>
#include <time.h>

enum { REPEATS = 5, MAX_TEXT_BYTES = 1 << 28 };
#define TARGET_MB_PER_SECOND 5.0

static double processor_seconds(void) {
    return (double)clock() / CLOCKS_PER_SEC;
}

// Each repeat has a new tokenizer, so none gains from the words that an earlier one saw.
static bool time_encoding(const char *model, const Text *text, double *best, Error *err) {
    double opening = processor_seconds();
    Tokenizer *tokenizer = tokenizer_open(model, err);
    IntList ids = {0};
    double start = processor_seconds();
    bool ok = tokenizer && tokenizer_encode(tokenizer, text->data, text->length, &ids, err);
    double speed = (double)text->length / 1e6 / (processor_seconds() - start);
    if (ok) {
        printf("opened in %.2f s; %zu bytes to %zu tokens at %.1f MB/s\n", start - opening,
               text->length, ids.count, speed);
    }
    *best = fmax(*best, speed);
    int_list_free(&ids);
    tokenizer_close(tokenizer);
    return ok;
}

int main(int count, char **arguments) {
    Error err;
    Text text = {0};
    double best = 0;
    bool ok = (count == 3 || error_input(&err, "usage: tokenizer MODEL TEXT_FILE")) &&
              file_read(arguments[2], MAX_TEXT_BYTES, &text, &err);
    for (int i = 0; ok && i < REPEATS; i++) ok = time_encoding(arguments[1], &text, &best, &err);
    text_free(&text);
    if (!ok) {
        fprintf(stderr, "%s\n", err.message);
        return (int)err.kind;
    }
    printf("best of %d: %.1f MB/s (target %.0f)\n", REPEATS, best, TARGET_MB_PER_SECOND);
    return !(best >= TARGET_MB_PER_SECOND);
}
