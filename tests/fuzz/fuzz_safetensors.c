// Any file is refused with a message, or every float tensor in it can be found and read.
#include "sim/model/checkpoint/safetensors.h"
#include "tests/fuzz/input.h"

static void read_tensor(const SafetensorsFile *file, const StoredTensor *tensor,
                        const uint8_t *data) {
    if (safetensors_find(file, tensor->name) != tensor) abort();
    if (!tensor->is_float || tensor->bytes == 0) return;
    Window window;
    Error err;
    if (!window_open(&window, tensor, 0, tensor->bytes / dtype_size(tensor->type), &err)) abort();
    if (memcmp(window.data, data + tensor->offset, tensor->bytes) != 0) abort();
    window_close(&window);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    SafetensorsFile file;
    Error err = {0};
    if (safetensors_open(&file, fuzz_file(data, size), &err)) {
        for (size_t i = 0; i < file.tensor_count; i++) read_tensor(&file, &file.tensors[i], data);
    } else if (err.kind != ERROR_INPUT || !err.message[0]) {
        abort();
    }
    safetensors_close(&file);
    return 0;
}
