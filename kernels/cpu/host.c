#include "kernels/cpu/host.h"

#include "base/text.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { LINE_BYTES = 1024 };

// Copies what follows `key` and its separators, on the first line that starts with it.
static bool read_field(const char *path, const char *key, char *value, size_t size) {
    FILE *file = fopen(path, "r");
    if (!file) return false;
    char line[LINE_BYTES];
    bool found = false;
    while (!found && fgets(line, sizeof line, file)) found = string_starts_with(line, key);
    fclose(file);
    if (!found) return false;
    const char *rest = line + strlen(key);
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

static bool read_group_number(const char *group, const char *name, const char *key,
                              size_t *number) {
    char *path = string_format("/sys/fs/cgroup%s/%s", group, name);
    bool ok = read_number(path, key, number);
    free(path);
    return ok;
}

// A limit may be set on any ancestor. Cached files count as free, as the kernel can drop them.
static size_t within_group_limits(size_t bytes) {
    char group[LINE_BYTES];
    if (!read_field("/proc/self/cgroup", "0::", group, sizeof group)) return bytes;
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        size_t limit, used;
        if (read_group_number(group, "memory.max", "", &limit) &&
            read_group_number(group, "memory.stat", "anon ", &used)) {
            size_t left = limit > used ? limit - used : 0;
            if (left < bytes) bytes = left;
        }
    }
    return bytes;
}

static size_t pages_as_bytes(int name) {
    return (size_t)sysconf(name) * (size_t)sysconf(_SC_PAGESIZE);
}

size_t host_free_bytes(void) {
    size_t kibibytes;
    bool known = read_number("/proc/meminfo", "MemAvailable", &kibibytes);
    return within_group_limits(known ? kibibytes * 1024 : pages_as_bytes(_SC_AVPHYS_PAGES));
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
