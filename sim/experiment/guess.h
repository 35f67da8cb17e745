// What an unknown name of a setting, or of one of its choices, was meant to be.
#pragma once

#include "base/words.h"

// As nearest_offer, but what vLLM, SGLang or PyTorch call `name` beats any misspelling.
void guess_offer(Nearest *nearest, const char *name);
