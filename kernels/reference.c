#include "kernels/reference.h"

#include <math.h>
#include <string.h>

ReferenceSoftmax reference_softmax(double *output, int width) {
    memset(output, 0, width * sizeof *output);
    return (ReferenceSoftmax){.output = output, .width = width};
}

// Scores of random data are far from float64's limits, so no maximum is subtracted.
void reference_softmax_add(ReferenceSoftmax *softmax, double score, const double *value) {
    double weight = exp(score);
    softmax->mass += weight;
    for (int i = 0; i < softmax->width; i++) softmax->output[i] += weight * value[i];
}

double reference_softmax_finish(ReferenceSoftmax *softmax) {
    for (int i = 0; i < softmax->width; i++) softmax->output[i] /= softmax->mass;
    return log(softmax->mass);
}

double reference_dot(const double *a, const double *b, int count) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int i = 0; i < count; i++) sum += a[i] * b[i];
    return sum;
}
