// The calls that a cell times. They only queue work.
#pragma once

#include "sim/bench/fixture.h"

// One plan serves every layer.
void call_planner(const Fixture *fixture);
void call_attention(const Fixture *fixture, int layer);
