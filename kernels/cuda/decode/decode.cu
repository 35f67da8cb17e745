// The decode operations: each call goes to the fastest kernel that serves it.
#include "kernels/cuda/decode/schedule.cuh"
#include "kernels/cuda/ops.cuh"

namespace {

// With more, combining the splits needs the memory for itself.
constexpr int MOST_ROWS_TO_PREFETCH = 8;

enum class Kernel { general, ampere, hopper, transposed, transposed_fp8 };

Kernel choose_kernel(const CudaDevice *device, const AttendLatentArgs &args) {
    const EntryFormat &format = args.cache.format;
    bool suits_tensor_cores = device->info.dtype == DTYPE_BF16 && args.shape.latent == LATENT &&
                              args.shape.rope == ROPE && args.cache.width == ENTRY &&
                              (format.encoding != CACHE_FP8_TILES || format.tail == ROPE);
    if (!suits_tensor_cores || args.kernel == DECODE_KERNEL_GENERAL) return Kernel::general;
    if (args.kernel == DECODE_KERNEL_AMPERE || !device->runs_sm_90a ||
        !copy_engine_serves(args.cache))
        return Kernel::ampere;
    if (format.encoding != CACHE_PLAIN) return Kernel::transposed_fp8;
    return suits_wide_blocks(device, args) ? Kernel::transposed : Kernel::hopper;
}

// False if there is nothing to launch.
bool prepare(CudaDevice *device, const AttendLatentArgs &args, Kernel kernel, DecodeCall *call) {
    if (args.rows.decode_query_length == 0 || args.rows.span_count == 0) return false;
    int max_block_rows = kernel == Kernel::ampere       ? AMPERE_BLOCK_ROWS
                         : kernel == Kernel::transposed ? TRANSPOSED_BLOCK_ROWS
                                                        : HOPPER_BLOCK_ROWS;
    Schedule schedule = choose_schedule(device, args, max_block_rows);
    schedule.prefetches = kernel == Kernel::hopper && args.next_weights[1].data &&
                          args.rows.count <= MOST_ROWS_TO_PREFETCH;
    return prepare_call(device, args, schedule, call);
}

} // namespace

void cuda_plan_attention(CudaDevice *device, const AttendLatentArgs *args) {
    Kernel kernel = choose_kernel(device, *args);
    DecodeCall call;
    if (kernel != Kernel::general && prepare(device, *args, kernel, &call)) {
        plan_decode(device, args->rows, call);
    }
}

void cuda_attend_latent(CudaDevice *device, const AttendLatentArgs *args) {
    Kernel kernel = choose_kernel(device, *args);
    DecodeCall call;
    if (kernel == Kernel::general) return attend_latent_general(device, args);
    if (!prepare(device, *args, kernel, &call)) return;
    if (kernel == Kernel::ampere) return attend_ampere(device, call);
    if (kernel != Kernel::hopper) return attend_transposed(device, call);
    attend_hopper(device, call, *args);
}
