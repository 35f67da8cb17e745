// Any drafter's config is refused with a message, or gives a drafter with taps that its target has.
#include "sim/spec/drafters/folder.h"
#include "tests/fuzz/input.h"

static const Model *open_target(void) {
    static Model target;
    static Device *device;
    Error err = {0};
    ModelOptions options = {.tensor_parallel = 1, .weights = WEIGHTS_SYNTHETIC};
    if (!device &&
        !(device_open(&device, DEVICE_CPU, 0, DTYPE_FP32, &err) &&
          model_open(&target, device, "tests/data/drafters/targets/llama", &options, &err)))
        abort();
    return &target;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const Model *target = open_target();
    const char *path = fuzz_file(data, size);
    for (DrafterKind kind = 0; kind < DRAFTER_KINDS; kind++) {
        SpecOptions spec = {.draft_length = 3, .drafter = kind, .engine = size % 3};
        if (!drafter_type(&spec)->read_layers) continue;
        Model folder = {0};
        Drafter *drafter = NULL;
        Error err = {0};
        bool ok =
            draft_folder_open(&folder, path, &spec, target, &err) &&
            drafter_open(&drafter,
                         &(DrafterSetup){.spec = &spec, .target = target, .folder = &folder}, &err);
        if (!ok && (err.kind != ERROR_INPUT || !err.message[0])) abort();
        Numbers taps = drafter_needs(drafter).taps;
        for (int i = 0; i < taps.count; i++) {
            if (taps.values[i] < 0 || taps.values[i] > target->config.layers) abort();
        }
        drafter_close(drafter);
        model_close(&folder);
    }
    return 0;
}
