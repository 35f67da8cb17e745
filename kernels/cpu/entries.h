// Cache entries in any format, to and from floats.
#pragma once

#include "kernels/cache_entry.h"

void *entry_at(void *entries, EntryFormat format, int width, int slot);
void entry_store(void *entry, EntryFormat format, int width, const float *values);
void entry_load(float *values, const void *entry, EntryFormat format, int width, int first,
                int count);
