// Trace files. What loads must be written in a form that loads as the same traces.
#include "tests/fuzz/input.h"
#include "traces/format.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    TraceSet traces, again;
    Error err;
    if (!traces_load(&traces, fuzz_file(data, size), NULL, &err)) return 0;
    Text lines = {0};
    for (size_t i = 0; i < traces.count; i++) trace_format(&traces.items[i], &lines);
    if (!traces_load(&again, fuzz_file((const uint8_t *)lines.data, lines.length), NULL, &err) ||
        !string_equals(traces_digest(&traces).hex, traces_digest(&again).hex)) {
        abort();
    }
    text_free(&lines);
    traces_free(&traces);
    traces_free(&again);
    return 0;
}
