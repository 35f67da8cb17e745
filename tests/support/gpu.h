// The one way for a test to ask for a GPU.
#pragma once

#include "kernels/device.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

// Without a GPU the test is skipped, or fails under SPECSIM_REQUIRE_GPU=1, so that a broken driver
// cannot pass for a tested card.
static inline void need_gpu(void) {
    Error err = {0};
    if (device_gpu_count(&err) > 0) return;
    const char *required = getenv("SPECSIM_REQUIRE_GPU");
    cr_assert(!required || !*required || strcmp(required, "0") == 0,
              "SPECSIM_REQUIRE_GPU is set, but %s", err.message);
    cr_skip_test("%s", err.message);
}
