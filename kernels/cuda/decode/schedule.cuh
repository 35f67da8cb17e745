// The host's choices for a decode call: rows per block, split size and scratch memory.
#pragma once

#include "kernels/cuda/decode/splits.cuh"

// Whether a bf16 call is faster in the transposed kernel.
bool suits_wide_blocks(const CudaDevice *device, const AttendLatentArgs &args);

// `max_block_rows` is the kernel's limit.
Schedule choose_schedule(const CudaDevice *device, const AttendLatentArgs &args,
                         int max_block_rows);

// Fails the device if its scratch memory is too small.
bool prepare_call(CudaDevice *device, const AttendLatentArgs &args, const Schedule &schedule,
                  DecodeCall *call);
