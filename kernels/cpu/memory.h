// The CPU back end's memory functions; see Backend.
#pragma once

#include "kernels/cpu/cpu.h"

size_t cpu_free_bytes(Device *device);
void *cpu_allocate(Device *device, MemoryKind kind, size_t bytes);
void cpu_release(Device *device, MemoryKind kind, void *memory, size_t bytes);
size_t cpu_scratch_bytes(const Device *device, const DeviceLimits *limits);
void cpu_reserve_scratch(Device *device, const DeviceLimits *limits);
// Keeps what a matrix product needs, which no limit changes.
void cpu_release_scratch(Device *device);
void cpu_release_all_scratch(CpuDevice *device);
