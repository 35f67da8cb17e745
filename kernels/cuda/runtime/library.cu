#include "kernels/cuda/runtime/library.cuh"

#include <cstdlib>
#include <string>

void *toolkit_library_open(const char *name, int major) {
    constexpr int flags = RTLD_NOW | RTLD_LOCAL;
    std::string file = std::string("lib") + name + ".so." + std::to_string(major);
    if (void *library = dlopen(file.c_str(), flags)) return library;
    const char *roots[] = {getenv("CUDA_HOME"), getenv("CUDA_PATH"), "/usr/local/cuda"};
    for (const char *root : roots) {
        if (!root || !*root) continue;
        for (const char *folder : {"/lib64/", "/lib/", "/extras/CUPTI/lib64/"}) {
            if (void *library = dlopen((root + (folder + file)).c_str(), flags)) return library;
        }
    }
    return dlopen(file.c_str(), flags); // again, so that dlerror() names the plain file
}
