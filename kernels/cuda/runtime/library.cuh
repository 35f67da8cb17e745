// The CUDA Toolkit's shared libraries, opened on demand.
#pragma once

#include <dlfcn.h>

// Opens lib<name>.so.<major> from the loader's path, else from the toolkit's usual folders. It
// stays open until the program ends. After NULL, dlerror() says why.
void *toolkit_library_open(const char *name, int major);

template <typename Function> bool find_function(void *library, const char *name, Function *&to) {
    to = (Function *)dlsym(library, name);
    return to != nullptr;
}
