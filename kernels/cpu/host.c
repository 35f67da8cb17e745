#include "kernels/cpu/host.h"

#include "base/text.h"

#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { LINE_BYTES = 1024 };

// Copies what follows `key` and its separators, on the first line that holds it.
static bool read_field(const char *path, const char *key, char *value, size_t size) {
    FILE *file = fopen(path, "r");
    if (!file) return false;
    char line[LINE_BYTES];
    const char *rest = NULL;
    while (!rest && fgets(line, sizeof line, file)) rest = strstr(line, key);
    fclose(file);
    if (!rest) return false;
    rest += strlen(key);
    rest += strspn(rest, " \t:");
    snprintf(value, size, "%.*s", (int)strcspn(rest, "\n"), rest);
    return true;
}

static bool read_number(const char *path, const char *key, size_t *number) {
    char text[LINE_BYTES], *end;
    if (!read_field(path, key, text, sizeof text)) return false;
    *number = strtoull(text, &end, 10);
    return end != text;
}

static size_t within(size_t bytes, size_t limit, size_t used) {
    size_t left = limit > used ? limit - used : 0;
    return left < bytes ? left : bytes;
}

// Where each version of control groups keeps its numbers. Cached files are not counted as used, as
// the kernel can drop them.
typedef struct {
    const char *controller, *root, *limit_file, *used_key;
} GroupLayout;

static const GroupLayout group_layouts[] = {
    {"::", "/sys/fs/cgroup", "memory.max", "anon "},
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss "},
};

// A limit may be set on any ancestor.
static size_t within_group_limits(size_t bytes, const GroupLayout *layout) {
    char group[LINE_BYTES];
    if (!read_field("/proc/self/cgroup", layout->controller, group, sizeof group)) return bytes;
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        char *limit_path = string_format("%s%s/%s", layout->root, group, layout->limit_file);
        char *used_path = string_format("%s%s/memory.stat", layout->root, group);
        size_t limit, used;
        if (read_number(limit_path, "", &limit) &&
            read_number(used_path, layout->used_key, &used)) {
            bytes = within(bytes, limit, used);
        }
        free(limit_path);
        free(used_path);
    }
    return bytes;
}

static size_t within_process_limit(size_t bytes, int resource, const char *used_key) {
    struct rlimit limit;
    size_t kibibytes;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY ||
        !read_number("/proc/self/status", used_key, &kibibytes)) {
        return bytes;
    }
    return within(bytes, limit.rlim_cur, kibibytes * 1024);
}

static size_t within_process_limits(size_t bytes) {
    bytes = within_process_limit(bytes, RLIMIT_AS, "VmSize");
    return within_process_limit(bytes, RLIMIT_DATA, "VmData");
}

static size_t pages_as_bytes(int name) {
    return (size_t)sysconf(name) * (size_t)sysconf(_SC_PAGESIZE);
}

size_t host_free_bytes(void) {
    size_t kibibytes;
    bool known = read_number("/proc/meminfo", "MemAvailable", &kibibytes);
    size_t bytes = known ? kibibytes * 1024 : pages_as_bytes(_SC_AVPHYS_PAGES);
    for (size_t i = 0; i < COUNT_OF(group_layouts); i++)
        bytes = within_group_limits(bytes, &group_layouts[i]);
    return within_process_limits(bytes);
}

size_t host_mappable_bytes(void) {
    return within_process_limits(SIZE_MAX);
}

int host_affordable_threads(int wanted) {
    enum { ADDRESSES_PER_THREAD = 200 << 20 }; // OpenBLAS's buffer, a stack and a malloc arena
    size_t affordable = host_mappable_bytes() / 2 / ADDRESSES_PER_THREAD;
    return affordable < (size_t)wanted ? max_int((int)affordable, 1) : wanted;
}

void host_describe(DeviceInfo *info) {
    if (!read_field("/proc/cpuinfo", "model name", info->name, sizeof info->name)) {
        snprintf(info->name, sizeof info->name, "CPU");
    }
    info->memory_bytes = pages_as_bytes(_SC_PHYS_PAGES);
    long cache = sysconf(_SC_LEVEL3_CACHE_SIZE);
    if (cache <= 0) cache = sysconf(_SC_LEVEL2_CACHE_SIZE);
    info->cache_bytes = cache > 0 ? cache : 0;
}
