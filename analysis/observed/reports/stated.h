// The settings that an engine prints beside its counts.
#pragma once

#include "analysis/observed/observed.h"
#include "analysis/observed/reports/entry.h"

// Refuses a tree of drafts, and a second draft length.
bool stated_add_entry(Stated *stated, const Entry *entry, Error *err);
