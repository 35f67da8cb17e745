// An FP8 entry holds the codes of what a plain one would, and no other slot changes.
#include "kernels/cpu/entries.h"
#include "tests/support/rig.h"

enum { ROWS = 4, SLOTS = 5 };
static const int32_t slots[ROWS] = {3, NO_SLOT, 0, 4}, positions[ROWS] = {2, 0, 3, 1};

static Rows some_rows(Rig *rig) {
    return (Rows){.position = rig_upload(rig, positions, sizeof positions),
                  .slot = rig_upload(rig, slots, sizeof slots),
                  .live = rig_upload(rig, &(int32_t){ROWS}, sizeof(int32_t)),
                  .count = ROWS};
}

static void *zeroed_entries(Rig *rig, size_t bytes) {
    return rig_upload(rig, HOST_NEW(char, bytes), bytes);
}

static void check_latent(Rig *rig, MlaShape shape, EntryFormat format) {
    int width = shape.latent + shape.rope;
    size_t bytes = (size_t)SLOTS * entry_bytes(format, width, rig->type);
    Array entry = rig_random(rig, rig->type, ROWS, width, 1);
    RopeAndCacheArgs args = {.entry = array_view(&entry, 0),
                             .latent_gain = rig_random(rig, DTYPE_FP32, 1, shape.latent, 3).data,
                             .rotations = rig_random(rig, DTYPE_FP32, ROWS, shape.rope, 1).data,
                             .cache_entries = zeroed_entries(rig, bytes),
                             .cache_format = format,
                             .rows = some_rows(rig),
                             .shape = shape};
    op_rope_and_cache(rig->device, &args);
    const double *plain = array_load(rig, &entry);
    char *expected = HOST_NEW(char, bytes);
    float *values = HOST_NEW(float, width);
    for (int row = 0; row < ROWS; row++) {
        for (int i = 0; i < width; i++) values[i] = (float)plain[row * width + i];
        if (slots[row] != NO_SLOT)
            entry_store(entry_at(expected, format, width, slots[row]), format, width, values);
    }
    cr_assert_arr_eq(rig_download(rig, args.cache_entries, bytes), expected, bytes);
}

TestOnEveryDevice(cache_write, latents_are_rounded_alike) {
    const MlaShape shapes[] = {{.heads = 2, .latent = 512, .rope = 64},
                               {.heads = 1, .latent = 139, .rope = 6}};
    for (const MlaShape *shape = shapes; shape < shapes + COUNT_OF(shapes); shape++) {
        check_latent(rig, *shape, (EntryFormat){.encoding = CACHE_FP8, .scale = 0.013f});
        check_latent(rig, *shape, (EntryFormat){.encoding = CACHE_FP8_TILES, .tail = shape->rope});
    }
}

// The tensor-core kernels would read its code as a number, and give finite logits.
Test(cache_write, a_nan_for_an_fp8_cache_fails_the_device_gpu) {
    enum { SIZE = 8, WIDTH = 2 * SIZE };
    for (int kind = 0; kind < 3; kind++) {
        Rig rig = rig_open(DEVICE_CUDA, DTYPE_BF16);
        View input = {rig_random(&rig, rig.type, ROWS, WIDTH, 1).data, WIDTH};
        const float *finite = rig_random(&rig, DTYPE_FP32, ROWS, SIZE, 1).data;
        const float *nans = rig_poisoned(&rig, DTYPE_FP32, 1, WIDTH).data;
        EntryFormat format = {CACHE_FP8 + kind % 2, kind % 2 * SIZE, 1, 1};
        void *entries = zeroed_entries(&rig, (size_t)SLOTS * entry_bytes(format, WIDTH, rig.type));
        if (kind < 2) {
            op_rope_and_cache(rig.device, &(RopeAndCacheArgs){
                                              .entry = input,
                                              .latent_gain = nans,
                                              .rotations = finite,
                                              .cache_entries = entries,
                                              .cache_format = format,
                                              .rows = some_rows(&rig),
                                              .shape = {.heads = 1, .latent = SIZE, .rope = SIZE}});
        } else {
            op_gqa_rope_and_cache(rig.device, &(GqaRopeAndCacheArgs){.key_value = input,
                                                                     .key_value_bias = nans,
                                                                     .rotations = finite,
                                                                     .cache_entries = entries,
                                                                     .cache_format = format,
                                                                     .rows = some_rows(&rig),
                                                                     .shape = {1, 1, SIZE}});
        }
        device_wait(rig.device);
        Error error = {0};
        cr_expect_not(device_check(rig.device, &error), "kind %d", kind);
        cr_expect_not_null(strstr(error.message, "not finite"), "%s", error.message);
        rig_close(&rig);
    }
}

TestOnEveryDevice(cache_write, keys_and_values_take_their_own_scales) {
    enum { SIZE = 40, KEY_HEADS = 3, WIDTH = 2 * KEY_HEADS * SIZE };
    GqaShape shape = {KEY_HEADS, KEY_HEADS, SIZE};
    device_reserve_scratch(
        rig->device, &(DeviceLimits){.rows = ROWS, .spans = 1, .context = SLOTS, .gqa = shape});
    Array input = rig_random(rig, rig->type, ROWS, WIDTH, 1);
    Array plain = rig_random(rig, rig->type, SLOTS, WIDTH, 0);
    GqaRopeAndCacheArgs args = {.key_value = array_view(&input, 0),
                                .rotations = rig_random(rig, DTYPE_FP32, ROWS, SIZE, 1).data,
                                .cache_entries = plain.data,
                                .rows = some_rows(rig),
                                .shape = shape};
    op_gqa_rope_and_cache(rig->device, &args);
    args.cache_format = (EntryFormat){.encoding = CACHE_FP8, .scale = 0.005f, .value_scale = 0.3f};
    args.cache_entries = zeroed_entries(rig, SLOTS * WIDTH);
    op_gqa_rope_and_cache(rig->device, &args);
    const double *values = array_load(rig, &plain);
    const uint8_t *codes = rig_download(rig, args.cache_entries, SLOTS * WIDTH);
    for (int i = 0; i < SLOTS * WIDTH; i++) {
        float scale = i / SIZE % 2 ? 0.3f : 0.005f;
        cr_assert_eq(fp8_to_float(codes[i]), fp8_to_float(float_to_fp8((float)values[i] / scale)),
                     "value %d", i);
    }
    cr_assert_neq(codes[0], 0);
}
