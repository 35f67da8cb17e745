// Import streams: build/benchmarks/import MODEL
// Imports generated files of two sizes, each in a process of its own. Exits with 1 unless ten times
// the records take about ten times the processor time and about the same memory.
#include "traces/import/import.h"

#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RECORDS = 30000, GROWTH = 10 };
#define MAX_TIME_RATIO 14.0
#define MAX_EXTRA_MIB 2.0

typedef struct {
    const char *name, *head;
    const char *before, *after; // a record is its number between these
    const char *last;
} Input;

static const Input inputs[] = {
    {"ShareGPT array", "[", "{\"id\":\"",
     "\",\"conversations\":[{\"from\":\"human\",\"value\":\"How many drafts match?\"},"
     "{\"from\":\"gpt\",\"value\":\"About two in three, on code.\"}]},\n",
     "]"},
    {"vLLM responses", "", "{\"id\":\"",
     "\",\"prompt_token_ids\":[1,2,3,4,5,6,7,8],\"choices\":[{\"token_ids\":[9,10,11,12]}]}\n", ""},
    {"Azure CSV", "TIMESTAMP,ContextTokens,GeneratedTokens\n", "2023-11-16 18:15:46.", ",374,44\n",
     ""},
};

typedef struct {
    double seconds, mib;
} Cost;

static int import_standard_input(const char *model) {
    const char *path = "-";
    Codec codec = {.model = model};
    ImportOptions options = {
        .paths = &path, .path_count = 1, .output = "/dev/null", .codec = &codec, .strict = true};
    ImportReport report;
    Error err;
    if (import_files(&options, &report, &err)) return 0;
    fprintf(stderr, "%s\n", err.message);
    return (int)err.kind;
}

static bool measure(const Input *input, int records, const char *model, Cost *cost) {
    FILE *file = tmpfile();
    if (!file) return false;
    fputs(input->head, file);
    for (int i = 0; i < records; i++) fprintf(file, "%s%07d%s", input->before, i, input->after);
    fputs(input->last, file);
    rewind(file);
    pid_t child = fork();
    if (child == 0) _exit(dup2(fileno(file), STDIN_FILENO) < 0 ? 1 : import_standard_input(model));
    int status = 1;
    struct rusage usage = {0};
    if (child > 0) wait4(child, &status, 0, &usage);
    fclose(file);
    cost->seconds = (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
                    1e-6 * (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec);
    cost->mib = (double)usage.ru_maxrss / 1024;
    return status == 0;
}

int main(int count, char **arguments) {
    if (count != 2) {
        fputs("usage: import MODEL\n", stderr);
        return ERROR_INPUT;
    }
    bool met = true;
    for (const Input *input = inputs; input < inputs + COUNT_OF(inputs); input++) {
        Cost small, large;
        if (!measure(input, RECORDS, arguments[1], &small) ||
            !measure(input, GROWTH * RECORDS, arguments[1], &large)) {
            return ERROR_RUN;
        }
        printf("%-15s %d records: %.2f s, %.1f MiB; %d records: %.2f s, %.1f MiB\n", input->name,
               RECORDS, small.seconds, small.mib, GROWTH * RECORDS, large.seconds, large.mib);
        met = met && large.seconds <= MAX_TIME_RATIO * small.seconds &&
              large.mib <= small.mib + MAX_EXTRA_MIB;
    }
    return !met;
}
