#include "base/file.h"
#include "tests/support/program.h"
#include "traces/trace.h"

#include <unistd.h>

static const char *write_prompts(void) {
    return scratch_write("prompts.jsonl",
                         "{\"question_id\":1,\"category\":\"chat\",\"turns\":[\"Hi\",\"More\"]}\n"
                         "{\"prompt\":\"def \"}\n{\"prompt\":\"def \"}\n{\"prompt\":\"class \"}\n"
                         "{\"prompt\":\"import \",\"temperature\":0.5}\n");
}

#define record(prompts, output, ...)                                                               \
    run_specsim("record", "--model", BUNDLED_MODEL, "--prompts", prompts, "-o", output, "--set",   \
                "device=cpu", "--max-new-tokens", "6", "--ignore-eos", __VA_ARGS__)

static TraceSet load(Outcome outcome, const char *path) {
    assert_status(outcome, 0);
    TraceSet traces;
    Error err;
    assert_ok(traces_load(&traces, path, NULL, &err), err);
    return traces;
}

static Digest digest(Outcome outcome, const char *path) {
    TraceSet traces = load(outcome, path);
    Digest result = traces_digest(&traces);
    traces_free(&traces);
    return result;
}

Test(record, writes_a_trace_for_each_turn_with_its_settings, .timeout = 60) {
    const char *output = scratch_path("t.jsonl");
    TraceSet traces = load(record(write_prompts(), output, "--category", "code"), output);
    static const char *const ids[] = {"1/1", "1/2", "2", "3", "4", "5"};
    cr_assert_eq(traces.count, COUNT_OF(ids));
    for (size_t i = 0; i < traces.count; i++) {
        const Trace *trace = &traces.items[i];
        cr_assert_str_eq(trace->id, ids[i]);
        cr_assert_str_eq(trace->category, i < 2 ? "chat" : "code");
        cr_assert_eq(trace->length - trace->prompt_length, 6);
        cr_assert_eq(trace->temperature, i == 5 ? 0.5 : 0);
    }
    cr_assert_eq(traces.items[2].tokens[0], 0, "the bundled model needs <bos> before a prompt");
    cr_assert_gt(traces.items[1].prompt_length, traces.items[0].length);
    cr_assert_not(folder_exists(scratch_path("t.jsonl.partial")));
    traces_free(&traces);
}

Test(record, follows_the_seed_and_not_the_batch, .timeout = 60) {
    const char *prompts = write_prompts(), *output = scratch_path("t.jsonl");
    Digest batched = digest(record(prompts, output, "--temperature", "1"), output);
    Digest singly =
        digest(record(prompts, output, "--temperature", "1", "--set", "batch_size=1"), output);
    TraceSet reseeded = load(record(prompts, output, "--temperature", "1", "--seed", "1"), output);
    cr_assert_str_eq(batched.hex, singly.hex);
    cr_assert_str_neq(batched.hex, traces_digest(&reseeded).hex);
    const Trace *twins = &reseeded.items[2];
    cr_assert_arr_neq(twins[0].tokens, twins[1].tokens, twins[0].length * sizeof(int32_t));
    traces_free(&reseeded);
}

// The output is at first a link to a full device, so the recording fails once its chunks are saved.
Test(record, goes_on_from_saved_chunks_of_the_same_settings, .timeout = 60) {
    const char *prompts = write_prompts(), *clean = scratch_path("clean.jsonl");
    const char *output = scratch_path("t.jsonl");
    Digest expected = digest(record(prompts, clean, "--temperature", "1"), clean);
    for (int same_seed = 0; same_seed < 2; same_seed++) {
        unlink(output);
        cr_assert_eq(symlink("/dev/full", output), 0);
        Outcome failed =
            record(prompts, output, "--temperature", "1", "--seed", same_seed ? "0" : "1");
        assert_status(failed, 3);
        cr_assert_eq(unlink(output), 0);
        Outcome again = record(prompts, output, "--temperature", "1");
        cr_assert_eq(strstr(again.err, "resumed after 6 traces") != NULL, same_seed, "%s",
                     again.err);
        cr_assert_str_eq(digest(again, output).hex, expected.hex);
        cr_assert_not(folder_exists(scratch_path("t.jsonl.partial")));
    }
}

Test(record, refuses_a_bad_prompt_by_its_line, .timeout = 60) {
    const char *prompts =
        scratch_write("p.jsonl", "{\"prompt\":\"a\"}\n{\"prompt_token_ids\":[999999]}");
    Outcome outcome = record(prompts, scratch_path("t.jsonl"), "--seed", "0");
    assert_status(outcome, 2);
    assert_contains(outcome.err, "p.jsonl:2: prompt_token_ids[0] is 999999");
}

static int output_length(const Trace *trace) {
    return trace->length - trace->prompt_length;
}

Test(record, reads_columns_in_any_case_and_samples_prompts, .timeout = 60) {
    const char *prompts = scratch_write("p.csv", "ID;Category;Prompt;Temperature;Max Tokens\n"
                                                 "a;x;def ;0,5;3\nb;x;def ;0,5;3\nc;y;class ;;\n");
    const char *output = scratch_path("t.jsonl");
    TraceSet traces = load(record(prompts, output, "--set", "sample_traces=2"), output);
    cr_assert_eq(traces.count, 2);
    const Trace *trace = traces.items;
    cr_assert(string_equals(trace[0].category, "x") && trace[0].temperature == 0.5);
    cr_assert(string_equals(trace[1].id, "c") && trace[1].temperature == 0);
    cr_assert(output_length(&trace[0]) == 3 && output_length(&trace[1]) == 6);
    traces_free(&traces);
}

Test(record, ends_where_the_request_says_and_warns_of_the_rest, .timeout = 60) {
    const char *prompts = scratch_write(
        "p.jsonl", "{\"prompt\":\"import os\\nimport sys\\nimport\",\"presence_penalty\":0}\n"
                   "{\"body\":{\"prompt\":\"import os\\nimport "
                   "sys\\nimport\",\"stop\":[\"\\n\"],\"repetition_penalty\":2}}");
    const char *output = scratch_path("t.jsonl");
    Outcome outcome = record(prompts, output, "--seed", "0");
    assert_contains(outcome.err, "p.jsonl:2: repetition_penalty is not applied");
    cr_assert_null(strstr(outcome.err, "presence_penalty"));
    assert_contains(outcome.err, "1 stopped at the length limit");
    TraceSet traces = load(outcome, output);
    enum { LINE_END = 200 };
    int first = traces.items[0].prompt_length;
    while (traces.items[0].tokens[first] != LINE_END) cr_assert_lt(++first, traces.items[0].length);
    cr_assert_eq(traces.items[1].length, first + 1);
    traces_free(&traces);
}

Test(record, ends_at_the_generation_configs_and_the_chat_formats_token, .timeout = 120) {
    const char *model = scratch_path("m"), *output = scratch_path("t.jsonl");
    Outcome copied = run_program((const char *const[]){"cp", "-r", BUNDLED_MODEL, model, NULL});
    assert_status(copied, 0);
    const char *prompts =
        scratch_write("p.jsonl", "{\"prompt\":\"import os\\nimport sys\\nimport\"}");
#define RECORD_CHAT(...)                                                                           \
    load(run_specsim("record", "--model", model, "--prompts", prompts, "-o", output, "--chat",     \
                     "--set", "device=cpu", "--max-new-tokens", "8", __VA_ARGS__),                 \
         output)
    scratch_write("m/chat_template.jinja", "<bos>{% for m in messages %}{{ m.content }}{% if "
                                           "m.role == 'assistant' %}import{% endif %}{% endfor %}");
    TraceSet whole = RECORD_CHAT("--ignore-eos"), by_chat = RECORD_CHAT("--seed", "0");
    const int32_t *reply = whole.items->tokens + whole.items->prompt_length;
    scratch_write("m/generation_config.json",
                  keep_until_exit(string_format("{\"eos_token_id\": [1, %d]}", reply[0])));
    TraceSet by_config = RECORD_CHAT("--seed", "0");
    enum { IMPORT = 1000 };
    int length = output_length(by_chat.items);
    cr_assert(output_length(whole.items) == 8 && length < 8 && reply[length - 1] == IMPORT);
    cr_assert_eq(output_length(by_config.items), 1);
    traces_free(&whole);
    traces_free(&by_chat);
    traces_free(&by_config);
}
