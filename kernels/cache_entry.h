// The bytes of a cache entry in each format. Both back ends compile this, so they round alike.
//
// CACHE_FP8_TILES is [e4m3 codes | an fp32 scale per tile | bf16 tail]: 512 + 16 + 128 bytes at
// the production shape. Each part, and so each entry, is padded to 4 bytes.
#pragma once

#include "kernels/convert.h"

HOST_AND_DEVICE int entry_code_count(EntryFormat format, int width) {
    return width - format.tail;
}

HOST_AND_DEVICE int entry_scales_offset(EntryFormat format, int width) {
    return (entry_code_count(format, width) + 3) / 4 * 4;
}

HOST_AND_DEVICE int entry_tile_count(EntryFormat format, int width) {
    if (format.encoding != CACHE_FP8_TILES) return 0;
    return (entry_code_count(format, width) + FP8_BLOCK - 1) / FP8_BLOCK;
}

HOST_AND_DEVICE int entry_tail_offset(EntryFormat format, int width) {
    return entry_scales_offset(format, width) + 4 * entry_tile_count(format, width);
}

// `plain` is the device's type.
HOST_AND_DEVICE int entry_bytes(EntryFormat format, int width, DType plain) {
    if (format.encoding == CACHE_PLAIN) return width * (int)dtype_size(plain);
    if (format.encoding == CACHE_SCALES) return width * 4;
    return entry_tail_offset(format, width) + (format.tail + 1) / 2 * 4;
}

// The least power of two that is at least `value`, which is positive and normal.
HOST_AND_DEVICE float power_of_two_above(float value) {
    return float_from_bits((float_bits(value) + 0x7fffffu) & 0x7f800000u);
}

// Of a tile whose largest magnitude is `peak`.
HOST_AND_DEVICE float entry_tile_scale(float peak) {
    return power_of_two_above(fmaxf(peak / FP8_MAX, 1e-4f));
}

// A division, as the engines': a product with the reciprocal would round some values otherwise.
HOST_AND_DEVICE uint8_t entry_code(float value, float scale) {
    return float_to_fp8(value / scale);
}

// Value `index` of an entry in either FP8 format.
HOST_AND_DEVICE float entry_value(const void *entry, EntryFormat format, int width, int index) {
    const uint8_t *bytes = (const uint8_t *)entry;
    int codes = entry_code_count(format, width);
    if (index >= codes) {
        return bf16_to_float(
            ((const uint16_t *)(bytes + entry_tail_offset(format, width)))[index - codes]);
    }
    const float *scales = (const float *)(bytes + entry_scales_offset(format, width));
    return fp8_to_float(bytes[index]) *
           (format.encoding == CACHE_FP8 ? format.scale : scales[index / FP8_BLOCK]);
}
