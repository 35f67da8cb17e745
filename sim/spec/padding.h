#pragma once

#include "sim/spec/options.h"
#include "sim/spec/tasks/round_args.h"

Padding padding_of(PaddingKind kind);
