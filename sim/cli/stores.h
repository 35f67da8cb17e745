// The flags and the loading that commands on stored results share.
#pragma once

#include "analysis/report/filter.h"
#include "analysis/report/wording.h"
#include "base/io/sheet.h"
#include "sim/cli/command.h"

#define JSON_FLAG                                                                                  \
    { .name = "json", .help = "one JSON object per line" }
#define CSV_FLAG                                                                                   \
    { .name = "csv", .help = "CSV, with a heading line" }
#define MARKDOWN_FLAG                                                                              \
    { .name = "markdown", .help = "Markdown tables, with provenance" }
#define LATEX_FLAG                                                                                 \
    { .name = "latex", .help = "LaTeX tables (booktabs), with provenance" }
#define WHERE_FLAG                                                                                 \
    {                                                                                              \
        .name = "where", .value = "CONDITION", .repeatable = true,                                 \
        .help = "only the runs that meet it: padding=padded,unpadded or 'draft_length>=3'"         \
    }
#define BUILD_FLAG                                                                                 \
    {                                                                                              \
        .name = "build", .value = "NAME",                                                          \
        .help = "the runs of builds whose name starts so, or 'all'; by default, the newest"        \
    }
#define NAME_FLAG                                                                                  \
    {                                                                                              \
        .name = "name", .value = "OLD=NEW", .repeatable = true,                                    \
        .help = "show a value, a setting or a figure under another name"                           \
    }

// From the four flags above; more than one is an error.
bool flag_format(const Arguments *arguments, Format *format, Error *err);
// Adds the conditions of a repeatable flag.
bool flag_filter(const Arguments *arguments, const char *name, Filter *filter, Error *err);
BuildChoice flag_builds(const Arguments *arguments);
bool flag_names(const Arguments *arguments, Names *names, Error *err);
// The values of a repeatable flag, each of which may be a list with commas, for the caller to
// release.
json_t *flag_list(const Arguments *arguments, const char *name);

// Loads and finishes the stores' results, and names damaged files on standard error. A store with
// no run is an error.
bool load_stores(Words stores, BuildChoice builds, Results *results, Error *err);
// The same for a gate, to which damage is an error.
bool load_whole_store(const char *store, BuildChoice builds, Results *results, Error *err);
// Loads the operands, with --build and --where.
bool load_operands(const Arguments *arguments, Results *results, Error *err);
void print_warnings(const Results *results); // on standard error
// Prints `out`. JSON and CSV have no room for warnings, so those go to standard error.
void print_with_warnings(const Text *out, Format format, const Results *results);
// --output, or else a folder in `parent` with the name of the first store. The caller frees it.
char *flag_output_folder(const Arguments *arguments, const char *parent);
// Refuses to replace one of the operands, or a file that the command did not write. Its own files
// begin with `start`.
bool check_replaceable(const Arguments *arguments, const char *path, const char *start, Error *err);
void print_unused_names(const Names *names);
