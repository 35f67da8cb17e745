#include "base/file.h"
#include "sim/cli/bundle.h"
#include "sim/cli/command.h"
#include "sim/cli/output.h"

#include <string.h>

static const char heading[] =
    "# Run this file with 'specsim run'. 'specsim run --help' lists every setting.\n"
    "# Input paths are relative to this file, and the output to the working directory.\n"
    "\n"
    "[experiment]\n";

static const char rest[] =
    "max_traces = 32   # a quick first look; 0 takes them all\n"
    "batch_size = 16\n"
    "# dtype = fp32    # for exact comparisons on a GPU, where the default is bf16\n"
    "# mode = scan     # acceptance alone, for every draft length in one pass\n"
    "\n"
    "# Any setting may stand here as a list. The runs are the product of the lists.\n"
    "[sweep]\n"
    "draft_length = 0..3, 5   # 0 is plain decoding, the base of the speed-up\n"
    "# drafter = mtp, ngram\n"
    "# padding = unpadded, padded\n"
    "\n"
    "# Statements here make the file a regression test: 'specsim run' exits 1 if one fails.\n"
    "[expect]\n"
    "# sane = acceptance_length is between 1.5 and 4 where draft_length=3\n";

static void append_path(Text *ini, const char *comment, const char *name, const char *folder,
                        const char *file) {
    char *path = path_join(folder, file);
    const char *quote = !strpbrk(path, " \t#;,'\"") ? "" : strchr(path, '"') ? "'" : "\"";
    text_printf(ini, "# %s\n%s = %s%s%s\n", comment, name, quote, path, quote);
    free(path);
}

static bool write_starter(const char *folder, const char *path, const char *bundle, Error *err) {
    if (file_exists(path)) return error_input(err, "%s exists already; it was left alone", path);
    if (!folder_create(folder, err)) return false;
    char *real = realpath(folder, NULL);
    Text ini = {0};
    text_append(&ini, heading);
    append_path(&ini, "A Hugging Face folder, or a hub name in the local cache.", "model", bundle,
                BUNDLE_MODEL);
    append_path(&ini, "Make your own with 'specsim record' or 'specsim import'.", "traces", bundle,
                BUNDLE_TRACES);
    append_path(&ini, "The store. Running again computes only what it lacks.", "output", "results",
                path_name(real ? real : folder));
    text_append(&ini, rest);
    bool ok = file_write(path, ini.data, ini.length, err);
    text_free(&ini);
    free(real);
    return ok;
}

static Status init(const Arguments *arguments, Error *err) {
    const char *folder = arguments->operands.items[0];
    if (!folder[0]) return status_of(error_input(err, "the folder's name is empty"), err);
    char *bundle = bundle_folder(err), *path = path_join(folder, "experiment.ini");
    bool ok = bundle && write_starter(folder, path, bundle, err);
    if (ok) print_message("wrote %s; pass it to 'specsim run'", path);
    free(path);
    free(bundle);
    return status_of(ok, err);
}

const Command init_command = {
    .name = "init",
    .summary = "write a commented starter experiment",
    .operands = "DIR",
    .min_operands = 1,
    .max_operands = 1,
    .details = "Writes DIR/experiment.ini, which runs as it is on the bundled model and traces.\n",
    .run = init};
