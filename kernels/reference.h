// Attention in float64 on the host, against which tests and `specsim bench` check the kernels.
#pragma once

// One query's attention in float64. Add the keys one by one, then finish, which returns the lse.
typedef struct {
    double *output;
    int width;
    double mass;
} ReferenceSoftmax;

ReferenceSoftmax reference_softmax(double *output, int width);
void reference_softmax_add(ReferenceSoftmax *softmax, double score, const double *value);
double reference_softmax_finish(ReferenceSoftmax *softmax);
double reference_dot(const double *a, const double *b, int count);
