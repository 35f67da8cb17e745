#pragma once

#include "base/text.h"

// Rewrites the numbers that Python's json module writes and Jansson refuses: NaN and Infinity
// become null, and an integer beyond 64 bits a real. Lines keep their numbers. False if there were
// none.
bool json_repair(Text *json);
