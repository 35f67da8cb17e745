#include "kernels/cpu/entries.h"

#include "base/memory.h"
#include "kernels/cpu/vector.h"

void *entry_at(void *entries, EntryFormat format, int width, int slot) {
    return (char *)entries + (size_t)slot * entry_bytes(format, width, DTYPE_FP32);
}

void entry_store(void *entry, EntryFormat format, int width, const float *values) {
    if (format.encoding == CACHE_PLAIN) {
        memcpy(entry, values, width * sizeof *values);
        return;
    }
    uint8_t *bytes = entry;
    float *scales = (float *)(bytes + entry_scales_offset(format, width));
    int codes = entry_code_count(format, width);
    for (int first = 0; first < codes; first += FP8_BLOCK) {
        int end = min_int(first + FP8_BLOCK, codes);
        float scale = format.scale, peak = 0;
        if (format.encoding == CACHE_FP8_TILES) {
            for (int i = first; i < end; i++) peak = fmaxf(peak, fabsf(values[i]));
            scale = scales[first / FP8_BLOCK] = entry_tile_scale(peak);
        }
        for (int i = first; i < end; i++) bytes[i] = entry_code(values[i], scale);
    }
    convert_from_floats(bytes + entry_tail_offset(format, width), DTYPE_BF16, values + codes,
                        format.tail);
}

void entry_load(float *values, const void *entry, EntryFormat format, int width, int first,
                int count) {
    if (format.encoding == CACHE_PLAIN) {
        memcpy(values, (const float *)entry + first, count * sizeof *values);
        return;
    }
    const uint8_t *bytes = entry;
    const float *scales = (const float *)(bytes + entry_scales_offset(format, width));
    int end = first + count, codes_end = min_int(end, entry_code_count(format, width));
    for (int i = first, run; i < codes_end; i += run) {
        run = min_int(FP8_BLOCK - i % FP8_BLOCK, codes_end - i);
        float *to = values + (i - first);
        convert_to_floats(to, bytes + i, DTYPE_FP8, run);
        vector_scale(to, to, format.encoding == CACHE_FP8 ? format.scale : scales[i / FP8_BLOCK],
                     run);
    }
    for (int i = max_int(first, codes_end); i < end; i++)
        values[i - first] = entry_value(entry, format, width, i);
}
