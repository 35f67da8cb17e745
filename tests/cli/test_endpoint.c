#include "base/file.h"
#include "base/io/fields.h"
#include "tests/support/program.h"

#define RECORDED "tests/data/server/completions.jsonl"
#define RECORD "\"$0\" record --endpoint $URL/v1/ --prompts \"$1/p.jsonl\" -o \"$1/t.jsonl\" "

// Runs the script beside the mock. "$0" is the program, and "$1" the scratch folder.
static Outcome with_server(const char *engine, const char *mishaps, const char *script) {
    return run_program((const char *const[]){"python3", "tests/cli/mock_server.py", engine,
                                             scratch_write("log", ""), mishaps, "sh", "-c", script,
                                             specsim_path(), scratch_path(""), NULL});
}

static const char *text_of(const char *path) {
    Text text = {0};
    Error err;
    assert_ok(file_read(path, SIZE_MAX, &text, &err), err);
    return keep_until_exit(text_take(&text));
}

static json_t *lines_of(const char *name) {
    return parse_json_lines(text_of(scratch_path(name)));
}

static const json_t *choice_of(const json_t *responses, size_t index) {
    return json_array_get(field(json_array_get(responses, index), "choices"), 0);
}

// The prompts that vLLM was given; returns its responses.
static json_t *write_recorded_prompts(void) {
    json_t *responses = parse_json_lines(text_of(RECORDED));
    Text prompts = {0};
    for (size_t i = 0; i < json_array_size(responses); i++) {
        char *ids = json_dumps(field(choice_of(responses, i), "prompt_token_ids"), 0);
        text_printf(&prompts, "{\"prompt_token_ids\": %s, \"max_tokens\": 96}\n", ids);
        free(ids);
    }
    scratch_write("p.jsonl", keep_until_exit(text_take(&prompts)));
    return responses;
}

static void assert_recorded(json_t *responses, size_t requests) {
    json_t *traces = lines_of("t.jsonl"), *log = lines_of("log");
    cr_assert_eq(json_array_size(traces), json_array_size(responses));
    for (size_t i = 0; i < json_array_size(traces); i++) {
        const json_t *trace = json_array_get(traces, i);
        const json_t *counts =
            field(field(json_array_get(responses, i), "metrics"), "speculative_decoding");
        cr_assert(json_equal(field(trace, "output_token_ids"),
                             field(choice_of(responses, i), "token_ids")));
        cr_assert(
            json_equal(field(trace, "accepted_per_round"), field(counts, "per_step_accepted")));
    }
    cr_assert_eq(json_array_size(log), requests);
    cr_assert_not(folder_exists(scratch_path("t.jsonl.partial")));
    json_decref(traces);
    json_decref(log);
    json_decref(responses);
}

Test(endpoint, records_concurrently_and_past_mishaps, .timeout = 120) {
    json_t *responses = write_recorded_prompts();
    Outcome outcome =
        with_server("vllm", "company,company,503,429,cut,cut-stream,abort", RECORD "--retries 5");
    assert_status(outcome, 0);
    assert_contains(outcome.err, "/metrics also counts requests that failed");
    assert_recorded(responses, 6 + 5);
    const char *metrics = text_of(scratch_path("t.jsonl.metrics")),
               *after = strstr(metrics, "scrape: after");
    cr_assert(string_starts_with(metrics, "# specsim scrape: before") && after);
    cr_assert(strstr(metrics, "} 1000\n") && !strstr(after, "} 1000\n"));
}

Test(endpoint, goes_on_after_a_failure_with_only_the_rest, .timeout = 120) {
    json_t *responses = write_recorded_prompts();
    Outcome outcome = with_server(
        "vllm", ",,500,500",
        RECORD "--concurrency 1 --retries 1; test $? = 3 -a ! -e \"$1/t.jsonl\" && " RECORD);
    assert_status(outcome, 0);
    assert_contains(outcome.err, "p.jsonl:3: http://127.0.0.1");
    assert_contains(outcome.err, "after 2 tries: HTTP 500");
    assert_contains(outcome.err, "resumed after 2 traces");
    assert_recorded(responses, 6 + 2);
}

Test(endpoint, a_refused_prompt_is_named_and_the_rest_are_kept, .timeout = 120) {
    json_t *responses = write_recorded_prompts();
    Outcome outcome = with_server(
        "vllm", ",400",
        RECORD "--concurrency 1; test $? = 2 -a $(wc -l <\"$1/t.jsonl\") = 5 && " RECORD);
    assert_status(outcome, 0);
    assert_contains(outcome.err, "the server refused: 1, first at ");
    assert_contains(outcome.err, "p.jsonl:2: ");
    assert_recorded(responses, 6 + 1);
}

Test(endpoint, sglang_answers_turns_and_its_missing_flag_is_named, .timeout = 120) {
    scratch_write("p.jsonl", "{\"question_id\": 7, \"turns\": [\"A\", \"B\"], \"stop\": \"x\"}");
    scratch_write("t.jsonl.metrics", "# specsim scrape: before\nof an earlier recording");
    Outcome outcome =
        with_server("sglang", "", RECORD "--temperature 0.5 --thinking off --model bundled");
    assert_status(outcome, 0);
    assert_contains(outcome.err, "start SGLang with --enable-metrics");
    cr_assert_not(file_exists(scratch_path("t.jsonl.metrics")));
    const char *traces = text_of(scratch_path("t.jsonl")), *log = text_of(scratch_path("log"));
    assert_contains(traces, "{\"id\":\"7/2\",\"temperature\":0.5,");
    assert_contains(traces, "\"engine_dtype\":\"float32\",");
    assert_contains(traces, "\"engine_counts\":{\"spec_verify_ct\":39,");
    cr_assert_null(strstr(traces, "hunter2"));
    assert_contains(log, "\"route\": \"/v1/chat/completions\"");
    assert_contains(log, "os_helper\"}, {\"role\": \"user\", \"content\": \"B\"}]");
    assert_contains(log, "\"enable_thinking\": false");
    assert_contains(log, "\"stop\": [\"x\"]");
}

Test(endpoint, a_local_model_tokenizes_and_a_stream_is_joined, .timeout = 120) {
    scratch_write("p.jsonl", "{\"turns\": [\"A\", \"B\"]}");
    Outcome outcome = with_server("quiet-vllm", "stream", RECORD "--model " BUNDLED_MODEL);
    assert_status(outcome, 0);
    json_t *traces = lines_of("t.jsonl"), *log = lines_of("log");
    cr_assert_eq(json_array_size(field(json_array_get(traces, 0), "output_token_ids")), 24);
    cr_assert_gt(json_array_size(field(json_array_get(log, 1), "prompt")), 24);
    cr_assert_str_eq(json_text_or(json_array_get(log, 0), "model", ""), "bundled");
    json_decref(traces);
    json_decref(log);
    outcome = with_server("quiet-vllm", "", RECORD);
    assert_contains(outcome.err, "--per-request-spec-decode-metrics detailed");
}

Test(endpoint, diagnose_takes_the_result_as_it_is, .timeout = 120) {
    static const char *const engines[] = {"vllm", "sglang", "quiet-vllm"};
    json_decref(write_recorded_prompts());
    scratch_write("e.ini", "[experiment]\ntraces = t.jsonl\ndevice = cpu\n");
    for (size_t i = 0; i < COUNT_OF(engines); i++) {
        Outcome outcome =
            with_server(engines[i], "",
                        RECORD "&& \"$0\" diagnose \"$1/e.ini\" --fault no_catch_up --set "
                               "output=\"$1/store\" --set model=" BUNDLED_MODEL);
        assert_status(outcome, 0);
    }
}

Test(endpoint, failures_say_their_cause_and_never_the_key, .timeout = 120) {
    static const struct {
        const char *mishap, *flags, *message;
        int status;
    } cases[] = {
        {"401", "", "no, Bearer *******; the server refuses the key in SPECSIM_API_KEY", 2},
        {"no-ids", "", "knows return_token_ids", 2},
        {"hang", "--timeout 1", "no answer in time", 3},
        {"400", "", "HTTP 400", 2},
        {"", "--served-model other", "serves no model 'other'; its first is 'bundled'", 2},
    };
    scratch_write("p.jsonl", "{\"prompt\": \"A\"}");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *script = keep_until_exit(
            string_format("OPENAI_API_KEY=hunter2 " RECORD "--retries 0 %s", cases[i].flags));
        Outcome outcome = with_server("vllm", cases[i].mishap, script);
        assert_status(outcome, cases[i].status);
        assert_contains(outcome.err, cases[i].message);
        cr_assert_null(strstr(outcome.err, "hunter2"));
        cr_assert(!file_exists(scratch_path("t.jsonl")) &&
                  !folder_exists(scratch_path("t.jsonl.partial")));
    }
    Outcome outcome = with_server(
        "vllm", "",
        "\"$0\" record --endpoint http://me:hunter2@${URL#*//} --prompts \"$1/p.jsonl\" -o -");
    assert_status(outcome, 2);
    cr_assert_null(strstr(outcome.err, "hunter2"));
}
