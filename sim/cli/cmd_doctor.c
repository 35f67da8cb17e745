#include "base/file.h"
#include "kernels/device.h"
#include "sim/cli/bundle.h"
#include "sim/cli/command.h"
#include "sim/cli/output.h"
#include "sim/experiment/build.h"
#include "sim/experiment/shard.h"
#include "traces/chat/jinja.h"

#include <string.h>
#include <unistd.h>

#define FOUND(subject, ...) add_finding(sheet, "ok", subject, string_format(__VA_ARGS__))
#define MISSING(subject, ...) add_finding(sheet, "missing", subject, string_format(__VA_ARGS__))
#define BROKEN(subject, ...) add_finding(sheet, "BROKEN", subject, string_format(__VA_ARGS__))

// Takes over `detail`.
static void add_finding(Sheet *sheet, const char *state, const char *subject, char *detail) {
    sheet_add_row(sheet);
    sheet_put(sheet, "check", ALIGN_LEFT, "%s", subject);
    sheet_put(sheet, "state", ALIGN_LEFT, "%s", state);
    sheet_put(sheet, "detail", ALIGN_LEFT, "%s", detail);
    free(detail);
}

static bool check_device(Sheet *sheet, DeviceKind kind, int index) {
    bool gpu = kind == DEVICE_CUDA;
    char *subject = gpu ? string_format("GPU %d", index) : string_copy("CPU");
    Device *device = NULL;
    Error err = {0};
    bool ok = device_open(&device, kind, index, gpu ? DTYPE_BF16 : DTYPE_FP32, &err);
    if (ok) {
        const DeviceInfo *info = device_info(device);
        FOUND(subject, "%s, %d %s, %s free of %s", info->name, info->processors,
              gpu                     ? "SMs"
              : info->processors == 1 ? "thread"
                                      : "threads",
              byte_size((double)device_free_bytes(device)).text,
              byte_size((double)info->memory_bytes).text);
        if (gpu && index == 0) FOUND("driver", "%s", info->driver);
        if (index == 0) FOUND(gpu ? "GPU libraries" : "CPU libraries", "%s", info->libraries);
    } else {
        BROKEN(subject, "%s", err.message);
    }
    device_close(device);
    free(subject);
    return ok;
}

static bool check_devices(Sheet *sheet) {
    bool ok = check_device(sheet, DEVICE_CPU, 0);
    Error why_not = {0};
    int gpus = device_gpu_count(&why_not);
    if (!gpus) MISSING("GPU", "%s; runs use the CPU", why_not.message);
    for (int i = 0; i < gpus; i++) ok &= check_device(sheet, DEVICE_CUDA, i);
    return ok;
}

static void check_gnuplot(Sheet *sheet) {
    const char *search = getenv("PATH");
    char *folders = string_copy(search ? search : ""), *rest = NULL;
    bool found = false;
    for (char *folder = strtok_r(folders, ":", &rest); folder && !found;
         folder = strtok_r(NULL, ":", &rest)) {
        char *path = path_join(folder, "gnuplot");
        found = file_exists(path) && access(path, X_OK) == 0;
        if (found) FOUND("gnuplot", "%s", path);
        free(path);
    }
    if (!found) MISSING("gnuplot", "only 'specsim plot' needs it; on Debian it is gnuplot-nox");
    free(folders);
}

static void check_jinja(Sheet *sheet) {
    Jinja jinja = {0};
    if (jinja_start(&jinja)) {
        FOUND("chat templates", "%s", jinja.version.data);
    } else {
        MISSING("chat templates", "only they need Jinja2; " JINJA_ADVICE);
    }
    jinja_stop(&jinja);
}

static void check_bundle(Sheet *sheet) {
    Error err = {0};
    char *folder = bundle_folder(&err);
    if (folder) {
        FOUND("examples", "%s/experiments", folder);
    } else {
        MISSING("examples", "%s", err.message);
    }
    free(folder);
}

static bool check_shard(Sheet *sheet) {
    Shard shard;
    Error err = {0};
    bool ok = shard_find(&shard, NULL, &err);
    if (!ok) BROKEN("launcher", "%s", err.message);
    if (ok && shard.count > 1) FOUND("launcher", "shard %d/%d", shard.index, shard.count);
    return ok;
}

static Status doctor(const Arguments *arguments, Error *err) {
    (void)arguments;
    Sheet findings = {0}, *sheet = &findings;
    FOUND("specsim", "%s, build %s, commit %s", build_version(), build_name(), build_commit());
    FOUND("compiler", "%s", build_compiler());
    bool ok = check_devices(sheet);
    check_gnuplot(sheet);
    check_jinja(sheet);
    check_bundle(sheet);
    ok &= check_shard(sheet);
    print_sheet(sheet);
    sheet_free(sheet);
    return status_of(ok || error_run(err, "something is broken; see above"), err);
}

const Command doctor_command = {
    .name = "doctor",
    .summary = "say what this machine has and lacks",
    .details = "Exits 0 when only optional things are missing, and 3 when one is broken.\n",
    .run = doctor};
