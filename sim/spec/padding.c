#include "sim/spec/padding.h"

static const struct {
    const char *name;
    Padding padding;
} strategies[] = {
    [PADDING_PADDED] = {"padded", {.writes_rejected = true, .lowers_length = true}},
    [PADDING_UNPADDED] = {"unpadded", {.waits = true, .lowers_length = true}},
    [PADDING_MASKED] = {"padded_masked", {.lowers_length = true}},
    [PADDING_STALE] = {"padded_stale", {.writes_rejected = true}},
};

const char *padding_name(int index) {
    return index < (int)COUNT_OF(strategies) ? strategies[index].name : NULL;
}

Padding padding_of(PaddingKind kind) {
    return strategies[kind].padding;
}
