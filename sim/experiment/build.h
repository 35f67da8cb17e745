// What this program was built from.
#pragma once

const char *build_version(void);
const char *build_commit(void); // ends in "-dirty" after an edit; "unknown" outside git
// A hash of the sources, compilers and flags. It names the build in a store, so a commit that
// changes only docs or experiments keeps the stored runs valid.
const char *build_name(void);
const char *build_compiler(void);
