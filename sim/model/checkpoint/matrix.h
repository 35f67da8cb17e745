// One matrix on the device, described by the checkpoint tensors that make it up.
#pragma once

#include "kernels/device.h"
#include "kernels/weight.h"
#include "sim/model/checkpoint/checkpoint.h"

typedef enum {
    ROLE_LINEAR, // stays quantised where the device allows
    ROLE_PLAIN,  // never quantised
    ROLE_ROUTER, // never quantised or rounded: a small change can choose another expert
    ROLE_VECTOR, // one row, in fp32
} MatrixRole;

// A rank keeps a tensor's first rows and columns.
typedef struct {
    const char *name;
    int rows, kept_rows;
} MatrixPart;

enum { MAX_MATRIX_PARTS = 3 };

// Parts are stacked in order, and the stack is repeated for each expert.
typedef struct {
    const char *scope; // what the parts' names follow
    MatrixPart parts[MAX_MATRIX_PARTS];
    int columns, kept_columns; // kept sizes of 0 mean all
    int experts;               // 0: the parts are no expert's
    const char *fused_name;    // of the one tensor [experts, rows, columns] that may hold them all
    MatrixRole role;
    float synthetic_scale; // a vector's value; a matrix's deviation times the root of `columns`
} Matrix;

int matrix_rows(const Matrix *matrix); // that are kept, over all parts and experts
int matrix_columns(const Matrix *matrix);
int matrix_slice_count(const Matrix *matrix);
// The scale_shift of FP8 blocks as high as the checkpoint's, or as the parts' edges allow.
int matrix_fp8_shift(const Matrix *matrix);

// The rows of one tensor that go into a matrix.
typedef struct {
    const StoredTensor *tensor, *scales; // the scales of a quantised tensor
    DType type;
    int block_rows, block_columns; // that share a stored scale
    int expert;                    // its index along a fused tensor's first axis
    int first_row, rows, columns;
} Slice;

// Finds the matrix's slice number `index`, and checks its shape and type. `int4_group` is the
// config's group size, or 0 if it has no INT4.
bool slice_find(Checkpoint *checkpoint, const Matrix *matrix, int index, int int4_group,
                Slice *slice, Error *err);

// Writes the slice to the first rows of `to`, in that weight's type and cut to its columns.
bool slice_upload(const Slice *slice, Device *device, const Weight *to, Error *err);
