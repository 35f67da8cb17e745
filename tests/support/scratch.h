// Files for one test, in a folder of its own that goes when the test's process ends.
#pragma once

#include <criterion/criterion.h>
#include <string.h>

#define BUNDLED_MODEL "experiments/model"
#define BUNDLED_TRACES "traces/data/mixed.jsonl"

// The returned paths stay valid to the end of the test.
const char *scratch_path(const char *name);
const char *scratch_write(const char *name, const char *text);
const char *scratch_write_bytes(const char *name, const void *data, size_t size);
// Frees `memory` when the test ends, and returns it.
void *keep_until_exit(void *memory);

#define assert_contains(text, part)                                                                \
    cr_assert(strstr(text, part) != NULL, "expected \"%s\" in:\n%s", part, text)
// For a call that returns bool and fills an Error.
#define assert_ok(call, err) cr_assert(call, "%s", (err).message)
