// The kinds of tensor that every network is made of. A tensor's name is `scope`, then `name`.
#pragma once

#include "sim/model/checkpoint/loader.h"

// The start of some tensors' names.
typedef struct {
    char text[128];
} NameScope;

NameScope name_scope(const char *outer, const char *inner);
bool has_tensor(const Checkpoint *checkpoint, const char *scope, const char *name); // takes NULL

// For loader_place. Every rank has all of it.
Matrix linear_matrix(const char *scope, const char *name, int rows, int columns);
// A projection onto the residual stream, of whose columns a rank keeps some.
Matrix residual_matrix(const ModelConfig *config, const char *scope, const char *name, int columns,
                       int kept_columns);

const float *place_vector(Loader *loader, const char *scope, const char *name, int size,
                          float synthetic_value);
const float *place_gain(Loader *loader, const char *scope, const char *name, int size);
// An embedding or a head. Every rank has the whole embedding, so that any token can be looked up.
Weight place_table(Loader *loader, const char *scope, const char *name, bool is_head);

// Small tensors that the host needs, of any shape with that many values. Each reports whether it
// filled them: not with synthetic weights, nor once the loader has failed.
bool read_floats(Loader *loader, const char *scope, const char *name, int count, float *values);
bool read_integers(Loader *loader, const char *scope, const char *name, int count, int64_t *values);
