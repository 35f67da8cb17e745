#include "base/clock.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/vector.h"

enum { STREAM_CHUNKS = 1024, CHUNK_FLOATS = 1 << 16, PRODUCT_SIDE = 2048, TRIALS = 3 };

static void read_chunk(const void *context, int chunk, void *workspace) {
    const float *values = (const float *)context + (size_t)chunk * CHUNK_FLOATS;
    *(float *)workspace = vector_dot(values, values, CHUNK_FLOATS);
}

Ceilings cpu_measure_ceilings(Device *base) {
    CpuDevice *device = (CpuDevice *)base;
    Ceilings best = {0};
    Pool pool = {.device = base};
    size_t count = (size_t)STREAM_CHUNKS * CHUNK_FLOATS, square = PRODUCT_SIDE * PRODUCT_SIDE;
    float *values = POOL_NEW(&pool, float, count);
    if (!values) return best;
    cpu_fill_random(device, &(FillRandomArgs){values, DTYPE_FP32, count, .deviation = 1});
    MatmulArgs product = {
        .input = {values, PRODUCT_SIDE},
        .weight = {.data = values + square, .rows = PRODUCT_SIDE, .columns = PRODUCT_SIDE},
        .output = {values + 2 * square, PRODUCT_SIDE},
        .rows = PRODUCT_SIDE,
    };
    for (int trial = 0; trial < TRIALS; trial++) {
        double start = clock_seconds();
        for_each_row(device, read_chunk, values, STREAM_CHUNKS, CHUNK_FLOATS);
        double middle = clock_seconds();
        cpu_matmul(device, &product);
        double flops = 2.0 * square * PRODUCT_SIDE / (clock_seconds() - middle);
        best.bytes_per_second =
            fmax(best.bytes_per_second, count * sizeof(float) / (middle - start));
        best.flops_per_second = fmax(best.flops_per_second, flops);
    }
    pool_release(&pool);
    return best;
}
