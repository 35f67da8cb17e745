#pragma once

#include "base/text.h"

// Rewrites what Python's json module writes and Jansson refuses: NaN and Infinity become null, half
// a surrogate pair becomes U+FFFD, and an integer beyond 64 bits becomes a real. Lines keep their
// numbers. False if there was nothing to rewrite.
bool json_repair(Text *json);
