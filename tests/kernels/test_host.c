#include "kernels/cpu/host.h"

#include <criterion/criterion.h>
#include <sys/resource.h>

Test(host, a_limit_on_addresses_lowers_the_threads) {
#ifdef __SANITIZE_ADDRESS__
    cr_skip_test("ASan needs more addresses than any limit leaves");
#endif
    struct rlimit limit;
    cr_assert_eq(getrlimit(RLIMIT_AS, &limit), 0);
    struct rlimit tight = {.rlim_cur = 500 << 20, .rlim_max = limit.rlim_max};
    cr_assert_eq(setrlimit(RLIMIT_AS, &tight), 0);
    int threads = host_affordable_threads(8);
    cr_assert_eq(setrlimit(RLIMIT_AS, &limit), 0);
    cr_assert_eq(threads, 1);
    if (limit.rlim_cur == RLIM_INFINITY) cr_assert_eq(host_affordable_threads(8), 8);
}
