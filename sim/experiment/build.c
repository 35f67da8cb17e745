#include "sim/experiment/build.h"

#include "build_stamp.h" // written by make/stamp.mk

const char *build_version(void) {
    return BUILD_VERSION;
}

const char *build_commit(void) {
    return BUILD_COMMIT;
}

const char *build_name(void) {
    return BUILD_NAME;
}

const char *build_compiler(void) {
    return BUILD_COMPILER;
}
