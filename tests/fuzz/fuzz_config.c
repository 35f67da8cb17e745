// Any config is refused with a message, or gives a model that can be measured.
#include "sim/model/footprint.h"
#include "tests/fuzz/input.h"

#include <math.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const DeviceInfo gpu = {.kind = DEVICE_CUDA, .dtype = DTYPE_BF16};
    ModelOptions options = {.attention = size % 3, .tensor_parallel = 1 + size % 2};
    Footprint footprint;
    Error err = {0};
    if (!footprint_of(&footprint, fuzz_file(data, size), options, &gpu, &err)) {
        if (err.kind != ERROR_INPUT || !err.message[0]) abort();
        return 0;
    }
    float *rotations = NEW(float, 2 * footprint.config.rope.width);
    config_rotations(&footprint.config, 2, rotations);
    for (int i = 0; i < 2 * footprint.config.rope.width; i++) {
        if (!isfinite(rotations[i])) abort();
    }
    free(rotations);
    return 0;
}
