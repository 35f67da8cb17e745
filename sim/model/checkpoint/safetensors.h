// One safetensors file. Only the header is kept; data is mapped a window at a time, so that neither
// resident memory nor address space grows with the checkpoint.
#pragma once

#include "base/error.h"
#include "kernels/tensor.h"

#include <time.h>

enum { MAX_SAFETENSORS_HEADER_BYTES = 32 << 20, MAX_TENSOR_RANK = 8 };

typedef struct SafetensorsFile SafetensorsFile;

typedef struct {
    char *name;
    char type_name[16]; // as the file spells it
    bool is_float;      // whether `type` means anything
    bool is_packed;     // I32, which holds eight INT4 weights; `type` is then fp32, for its size
    DType type;
    int rank;
    int64_t shape[MAX_TENSOR_RANK];
    size_t offset, bytes; // from the start of the file
    const SafetensorsFile *file;
} StoredTensor;

struct SafetensorsFile {
    char *path;
    size_t size;
    struct timespec modified;
    StoredTensor *tensors; // sorted by name
    size_t tensor_count;
};

// Checks the header, and that every tensor lies within the file. The tensors point to `file`, so it
// must not move. Close it after a failure too.
bool safetensors_open(SafetensorsFile *file, const char *path, Error *err);
void safetensors_close(SafetensorsFile *file); // safe on a zeroed file
const StoredTensor *safetensors_find(const SafetensorsFile *file, const char *name); // or NULL

typedef struct {
    const void *data; // may be unaligned
    void *pages;
    size_t page_bytes;
} Window;

// Maps `count` elements of a float or packed tensor. Fails if the file has changed since it was
// opened.
bool window_open(Window *window, const StoredTensor *tensor, size_t first, size_t count,
                 Error *err);
void window_close(Window *window); // safe on a zeroed window
