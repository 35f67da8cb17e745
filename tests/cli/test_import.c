#include "base/file.h"
#include "tests/support/program.h"

#define TEXT_MODEL "tests/data/text/model"

static const char chats[] = "{\"id\":\"a\",\"category\":\"x\\u001b[2J\",\"prompt\":\"Größe\","
                            "\"completion\":\"a\\nb\\u0007\"}\n"
                            "{\"id\":\"b\",\"prompt\":\"no output\"}\n"
                            "{\"id\":\"c\",\"prompt_token_ids\":[2,3],\"output_token_ids\":[4],"
                            "\"accepted_per_round\":[1,2]}\n";

Test(import_command, reports_what_it_skipped_and_traces_shows_the_rest) {
    const char *input = scratch_write("log.jsonl", chats), *output = scratch_path("t.jsonl.gz");
    Outcome imported = run_specsim("import", input, "--model", TEXT_MODEL, "-o", output);
    assert_status(imported, 0);
    cr_assert_str_empty(imported.out);
    assert_contains(imported.err, "read 3 records (completion: 1, trace: 1), skipped 1");
    assert_contains(imported.err, "log.jsonl:2: a prompt with no output");

    Outcome shown = run_specsim("traces", output, "--model", TEXT_MODEL);
    assert_status(shown, 0);
    assert_contains(shown.out, "recorded acceptance length: 2.500, pooled over 2 rounds (1 of 2");
    assert_contains(shown.out, "  | <|begin|>Größe\n");
    assert_contains(shown.out, "  | a\n  | b\\x07\n");
    cr_assert_null(strchr(shown.out, '\033'));

    Outcome listed =
        run_specsim("traces", output, "--model", TEXT_MODEL, "--json", "--set", "max_traces=1");
    json_t *rows = parse_json_lines(listed.out);
    cr_assert_eq(json_array_size(rows), 1);
    cr_assert_str_eq(json_text_or(json_array_get(rows, 0), "output", ""), "a\nb\a");
    json_decref(rows);

    Outcome one = run_specsim("traces", output, "--id", "c");
    assert_contains(one.out, "trace c\n  prompt, 2 tokens\n  | 2 3\n  output, 1 token\n  | 4\n");
}

Test(import_command, refuses_before_it_loses_anything) {
    const char *input = scratch_write("log.jsonl", chats), *output = scratch_path("t.jsonl");
    Outcome no_model = run_specsim("import", input, "-o", output);
    assert_status(no_model, 2);
    assert_contains(no_model.err, "log.jsonl:1: this record has text, so it needs a tokenizer");
    cr_assert_not(file_exists(output));

    Outcome onto_itself = run_specsim("import", input, "--model", TEXT_MODEL, "-o", input);
    assert_status(onto_itself, 2);
    assert_contains(onto_itself.err, "would replace the input");

    Outcome full = run_specsim("import", input, "--model", TEXT_MODEL, "-o", "/dev/full");
    assert_status(full, 3);
    assert_contains(full.err, "No space left");
}

Test(import_command, length_traces_run_with_scripted_acceptance) {
    const char *input = scratch_write("azure.csv", "TIMESTAMP,ContextTokens,GeneratedTokens\n"
                                                   "2023-11-16 18:15:46.68,12,9\n");
    Outcome imported = run_specsim("import", input, "-o", scratch_path("t.jsonl"));
    assert_status(imported, 0);
    const char *ini = scratch_write("e.ini", "[experiment]\ntraces = t.jsonl\ndevice = cpu\n"
                                             "acceptance = scripted\naccept_rates = 1\n");
    const char *model = "model=" BUNDLED_MODEL;
    Outcome run = run_specsim("run", ini, "--json", "--set", model, "--set",
                              keep_until_exit(string_format("output=%s", scratch_path("store"))));
    assert_status(run, 0);
    json_t *rows = parse_json_lines(run.out);
    cr_assert_eq(json_int_or(json_array_get(rows, 0), "num_drafts", 0), 2);
    json_decref(rows);
}
