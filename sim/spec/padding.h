#pragma once

#include "kernels/round/round.h"
#include "sim/spec/options.h"

Padding padding_of(PaddingKind kind);
