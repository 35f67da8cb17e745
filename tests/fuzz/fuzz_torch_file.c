// Any file gives its one tensor, or is refused with a message.
#include "sim/spec/drafters/torch_file.h"
#include "tests/fuzz/input.h"

enum { SEED_VALUES = 24 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    float values[SEED_VALUES];
    Error err = {0};
    if (!torch_file_read(fuzz_file(data, size), SEED_VALUES, values, &err) &&
        (err.kind != ERROR_INPUT || !err.message[0]))
        abort();
    return 0;
}
