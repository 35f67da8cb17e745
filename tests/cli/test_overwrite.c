#include "base/file.h"
#include "tests/support/program.h"

static const char line[] = "{\"id\":\"a\",\"prompt_token_ids\":[2],\"output_token_ids\":[4]}\n";

// In the scratch folder, where "$0" is the program.
static Outcome shell(const char *script) {
    const char *program = keep_until_exit(realpath(specsim_path(), NULL));
    const char *whole = keep_until_exit(string_format("cd \"$1\" && %s", script));
    return run_program((const char *const[]){"sh", "-c", whole, program, scratch_path(""), NULL});
}

Test(overwrite, no_output_replaces_an_input_or_a_part_of_a_model, .timeout = 120) {
    scratch_write("in.jsonl", line);
    scratch_write("roles.json", "{}");
    Outcome made =
        run_program((const char *const[]){"cp", "-r", BUNDLED_MODEL, scratch_path("m"), NULL});
    assert_status(made, 0);
    made = shell("ln -s in.jsonl soft && ln in.jsonl hard && ln -s m/config.json config && "
                 "mv m/tokenizer.json blob && ln -s ../blob m/tokenizer.json && cksum m/*.* blob "
                 "*.json* >sums");
    assert_status(made, 0);
    static const char *const commands[] = {
        "import in.jsonl -o soft",
        "import soft -o hard",
        "import - -o in.jsonl <in.jsonl",
        "import in.jsonl -o - >>in.jsonl",
        "import in.jsonl -o new/../in.jsonl",
        "import in.jsonl -o m/tokenizer.json",
        "import in.jsonl -o m/generation_config.json",
        "import in.jsonl -o config",
        "import in.jsonl --model m -o blob",
        "import in.jsonl --model m --chat-format roles.json -o roles.json",
        "record --model m --set device=cpu --prompts in.jsonl -o m/model.safetensors",
        "record --model m --set device=cpu --prompts - -o in.jsonl <in.jsonl",
    };
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        Outcome outcome = shell(keep_until_exit(string_format("\"$0\" %s", commands[i])));
        cr_assert(outcome.status == 2 && strstr(outcome.err, "choose another name"), "%s: %s",
                  commands[i], outcome.err);
    }
    Outcome after = shell("cksum m/*.* blob *.json* | cmp - sums && for i in 1 2; do "
                          "\"$0\" import in.jsonl --model m -o m/traces.jsonl || exit; done");
    assert_status(after, 0);
}

Test(overwrite, a_killed_import_leaves_nothing_for_good, .timeout = 60) {
    scratch_write("in.jsonl", line);
    // The import opens its input after its output. The last name is what it leaves on NFS.
    Outcome outcome = shell(
        "mkdir out && mkfifo pipe && { \"$0\" import pipe -o out/t & } && "
        "exec 3>pipe && kill -9 $! && { wait $!; true; } && "
        "touch \"out/.t.$(uname -n).$!.tmp\" && \"$0\" import in.jsonl -o out/t && ls -A out");
    assert_status(outcome, 0);
    cr_assert_str_eq(outcome.out, "t\n");
}
