// Writes the scan benchmark's inputs: wide_scan FOLDER, from the repository's root. Then
// `specsim run FOLDER/scan.ini` times it on a GPU. FOLDER takes 9.1 GB of random weights.
#include "base/file.h"
#include "base/random.h"
#include "tests/support/generated_model.h"

#include <stdio.h>
#include <string.h>

enum { LAYERS = 6, TRACES = 480, PROMPT_TOKENS = 512, OUTPUT_TOKENS = 512 };

static const char shape[] = "experiments/shapes/glm-4.7-flash.json";
static const char experiment[] = "[experiment]\n"
                                 "model = model\n"
                                 "traces = traces.jsonl\n"
                                 "mode = scan\n"
                                 "device = cuda\n"
                                 "[sweep]\n"
                                 "draft_length = 1..8\n"
                                 "[expect]\n"
                                 "speed = scan_seconds is between 0 and 3.5\n";

static bool write_text(const char *folder, const char *name, const char *text, Error *err) {
    char *path = path_join(folder, name);
    bool ok = file_write(path, text, strlen(text), err);
    free(path);
    return ok;
}

static void append_tokens(Text *text, Rng *rng, const char *key, int count, int vocabulary) {
    text_printf(text, ", \"%s\": [", key);
    for (int i = 0; i < count; i++) {
        text_printf(text, "%s%d", i ? ", " : "", rng_between(rng, 0, vocabulary - 1));
    }
    text_append(text, "]");
}

static bool write_traces(const char *folder, int vocabulary, Error *err) {
    Text text = {0};
    Rng rng = {.key = 1};
    for (int i = 0; i < TRACES; i++) {
        text_printf(&text, "{\"id\": \"%d\"", i);
        append_tokens(&text, &rng, "prompt_token_ids", PROMPT_TOKENS, vocabulary);
        append_tokens(&text, &rng, "output_token_ids", OUTPUT_TOKENS, vocabulary);
        text_append(&text, "}\n");
    }
    bool ok = write_text(folder, "traces.jsonl", text.data, err);
    text_free(&text);
    return ok;
}

static bool write_inputs(const char *folder, Error *err) {
    json_t *config = json_read_object(shape, SIZE_MAX, err);
    if (!config) return false;
    json_put_int(config, "num_hidden_layers", LAYERS);
    char *model = path_join(folder, "model");
    GeneratedModel how = {.type = DTYPE_BF16, .shard_bytes = 1 << 30};
    bool ok = generate_model(model, config, &how, err) &&
              write_traces(folder, (int)json_int_or(config, "vocab_size", 0), err) &&
              write_text(folder, "scan.ini", experiment, err);
    free(model);
    json_decref(config);
    return ok;
}

int main(int count, char **arguments) {
    Error err = {0};
    if (count != 2) error_set(&err, ERROR_INPUT, "usage: wide_scan FOLDER");
    if (count == 2 && write_inputs(arguments[1], &err)) return 0;
    fprintf(stderr, "%s\n", err.message);
    return (int)err.kind;
}
