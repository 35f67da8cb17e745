// Criterion's own process leaks when tests with different timeouts run at once. Each test has a
// process of its own, where this hook never runs and leaks are still found.
#include <criterion/criterion.h>
#include <criterion/hooks.h>

static bool in_runner;

ReportHook(POST_ALL)(struct criterion_global_stats *stats) {
    (void)stats;
    in_runner = true;
}

int __lsan_is_turned_off(void) { // NOLINT(bugprone-reserved-identifier)
    return in_runner;
}
