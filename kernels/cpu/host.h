// What the operating system says about this machine.
#pragma once

#include "kernels/device.h"

// Fills in the name, the memory and the last-level cache.
void host_describe(DeviceInfo *info);
// Within the limits of the process and of its control group, as in a container or a batch job.
size_t host_free_bytes(void);
// What ulimit -v and -d still allow; SIZE_MAX without them.
size_t host_mappable_bytes(void);
// Under ulimit -v or -d, threads may take half of what is left: OpenBLAS retries for ever when it
// cannot map a thread's buffer.
int host_affordable_threads(int wanted);
