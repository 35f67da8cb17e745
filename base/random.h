// Random numbers as a function of a key, so that neither batch order nor device changes them.
#pragma once

#include "base/portable.h"

// SplitMix64's output function.
HOST_AND_DEVICE uint64_t random_bits(uint64_t key) {
    key += 0x9e3779b97f4a7c15ULL;
    key = (key ^ (key >> 30)) * 0xbf58476d1ce4e5b9ULL;
    key = (key ^ (key >> 27)) * 0x94d049bb133111ebULL;
    return key ^ (key >> 31);
}

// The key of an independent stream under `key`.
HOST_AND_DEVICE uint64_t random_key(uint64_t key, uint64_t part) {
    return random_bits(random_bits(key) ^ part);
}

// In [0, 1).
HOST_AND_DEVICE float random_uniform(uint64_t key) {
    return (float)(random_bits(key) >> 40) * (1.0f / (1 << 24));
}

// A sequence, for tests and generated inputs: `Rng rng = {.key = seed}`.
typedef struct {
    uint64_t key, count;
} Rng;

HOST_AND_DEVICE uint64_t rng_next(Rng *rng) {
    return random_key(rng->key, rng->count++);
}

HOST_AND_DEVICE float rng_uniform(Rng *rng) {
    return random_uniform(rng_next(rng));
}

// Both ends included.
HOST_AND_DEVICE int rng_between(Rng *rng, int low, int high) {
    return low + (int)(rng_next(rng) % (uint64_t)(high - low + 1));
}
