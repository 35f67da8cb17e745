#include "base/file.h"
#include "tests/support/scratch.h"
#include "traces/format.h"

#include <math.h>

#define TOKENS "\"prompt_token_ids\":[1,2],\"output_token_ids\":[3]"

static const char three_traces[] =
    "{\"id\":\"a\\\"\\u0001é\",\"category\":\"c++\",\"temperature\":0.7,\"top_p\":0.95,\"top_k\":"
    "40,"
    "\"arrival_s\":1.5," TOKENS ",\"accepted_per_round\":[0,2]}\n"
    "{\"id\":\"b\",\"category\":\"c\",\"prompt_token_ids\":[0],\"output_token_ids\":[]}\n"
    "{\"id\":\"c\",\"category\":\"chat\",\"lengths_only\":true,\"prompt_length\":7,"
    "\"output_length\":5}\n";

static TraceSet load(const char *text, const TraceFilter *filter) {
    TraceSet traces;
    Error err;
    assert_ok(traces_load(&traces, scratch_write("t.jsonl", text), filter, &err), err);
    return traces;
}

static void assert_refused(const char *text, const TraceFilter *filter, const char *message) {
    TraceSet traces;
    Error err;
    cr_assert_not(traces_load(&traces, scratch_write("t.jsonl", text), filter, &err), "%s", text);
    cr_assert_eq(err.kind, ERROR_INPUT);
    assert_contains(err.message, message);
}

Test(trace, reads_every_field_and_writes_the_same_lines) {
    TraceSet traces = load(three_traces, NULL);
    cr_assert_eq(traces.count, 3);
    const Trace *full = &traces.items[0], *bare = &traces.items[1], *lengths = &traces.items[2];
    cr_assert(full->prompt_length == 2 && full->length == 3 && full->tokens[2] == 3);
    cr_assert(full->temperature == 0.7 && full->top_k == 40 && full->arrival_s == 1.5);
    cr_assert(full->round_count == 2 && full->accepted_per_round[1] == 2);
    cr_assert(isnan(bare->temperature) && isnan(bare->top_p) && isnan(bare->arrival_s));
    cr_assert(!lengths->tokens && lengths->length == 12 && lengths->line == 3);

    Error err;
    Text saved = {0};
    assert_ok(traces_save(&traces, scratch_path("new/out.jsonl"), &err), err);
    assert_ok(file_read(scratch_path("new/out.jsonl"), 1000, &saved, &err), err);
    cr_assert_str_eq(saved.data, three_traces);
    text_free(&saved);
    traces_free(&traces);
}

static Digest digest(const char *text) {
    TraceSet traces = load(text, NULL);
    Digest result = traces_digest(&traces);
    traces_free(&traces);
    return result;
}

Test(trace, digest_follows_the_contents_and_not_the_spelling) {
    Digest plain = digest("{\"id\":\"7\"," TOKENS "}");
    Digest respelt = digest("[{\"note\": 1, \"output_token_ids\": [3.0], \"top_k\": -1,\n"
                            "\"prompt_token_ids\": [1, 2], \"id\": 7, \"top_p\": null}]");
    Digest moved = digest("{\"id\":\"7\",\"prompt_token_ids\":[1],\"output_token_ids\":[2,3]}");
    cr_assert_str_eq(plain.hex, respelt.hex);
    cr_assert_str_neq(plain.hex, moved.hex);
}

Test(trace, filters_select_by_category_length_and_count) {
    const struct {
        TraceFilter filter;
        const char *first_letters;
    } cases[] = {
        {{.categories = "chat"}, "c"},    {{.categories = "c"}, "b"},
        {{.categories = "c++"}, "a"},     {{.categories = "c+++chat"}, "ac"},
        {{.categories = "chat+c"}, "bc"}, {{.min_tokens = 3}, "ac"},
        {{.max_tokens = 3}, "ab"},        {{.max_traces = 2, .min_tokens = 2}, "ac"},
        {{.max_traces = 1}, "a"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        TraceSet traces = load(three_traces, &cases[i].filter);
        char letters[4] = "";
        for (size_t j = 0; j < traces.count; j++) letters[j] = traces.items[j].id[0];
        cr_assert_str_eq(letters, cases[i].first_letters, "case %zu gave %s", i, letters);
        traces_free(&traces);
    }
    assert_refused(three_traces, &(TraceFilter){.categories = "chat+cod"},
                   "category \"cod\"; the file has c++, c, chat");
    assert_refused(three_traces, &(TraceFilter){.min_tokens = 13}, "none of its 3 traces");
}

Test(trace, errors_name_the_line_and_the_cause) {
    static const char *const cases[][2] = {
        {"", "t.jsonl: the file has no traces"},
        {"\n7", "t.jsonl:2: expected a JSON object"},
        {"{" TOKENS "}", ":1: id is missing"},
        {"{\"id\":1,\"prompt\":\"hi\"}", "prompt_token_ids is missing"},
        {"{\"id\":1,\"prompt_token_ids\":[],\"output_token_ids\":[1]}", ":1: the prompt is empty"},
        {"{\"id\":1,\"prompt_token_ids\":[1,-2],\"output_token_ids\":[]}", "prompt_token_ids[1]"},
        {"{\"id\":1,\"prompt_token_ids\":[1],\"output_token_ids\":[1.5]}", "not 1.5"},
        {"{\"id\":1,\"prompt_token_ids\":[4294967297],\"output_token_ids\":[]}", "not 4294967297"},
        {"{\"id\":1," TOKENS ",\"temperature\":\"hot\"}", "temperature must be a number"},
        {"{\"id\":1," TOKENS ",\"top_p\":0}", "top_p must be above 0"},
        {"{\"id\":1," TOKENS "}\n\n{\"id\":\"1\"," TOKENS "}", ":3: the id \"1\" was already used"},
        {"{\"id\":1,\"lengths_only\":true,\"prompt_length\":2097152,\"output_length\":1}",
         "above the limit of 2097152"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) assert_refused(cases[i][0], NULL, cases[i][1]);
}

Test(trace, check_refuses_what_the_model_cannot_take) {
    TraceSet traces = load(three_traces, NULL);
    Error err;
    assert_ok(traces_check(&traces, 4, 12, &err), err);
    cr_assert_not(traces_check(&traces, 3, 12, &err));
    assert_contains(err.message, "t.jsonl:1: output_token_ids[0] is 3");
    cr_assert_not(traces_check(&traces, 4, 11, &err));
    assert_contains(err.message, "t.jsonl:3: the trace has 12 tokens");
    traces_free(&traces);
}

Test(trace, a_name_above_the_limit_is_refused_at_load) {
    static const char *const others[][2] = {{"id", "category"}, {"category", "id"}};
    for (int i = 0; i < 4; i++) {
        const char *line = keep_until_exit(string_format(
            "{\"%s\":\"%0*d\",\"%s\":\"a\",\"prompt_token_ids\":[1],\"output_token_ids\":[2]}",
            others[i / 2][0], MAX_NAME_BYTES + i % 2, 0, others[i / 2][1]));
        TraceSet traces;
        Error err = {0};
        cr_assert_eq(traces_load(&traces, scratch_write("t", line), NULL, &err), i % 2 == 0);
        if (i % 2) assert_contains(err.message, "has 1025 bytes, above the limit of 1024");
        traces_free(&traces);
    }
}

Test(trace, a_sample_has_every_category_in_proportion_and_follows_its_seed) {
    Text file = {0};
    for (int i = 0; i < 93; i++) {
        text_printf(
            &file,
            "{\"id\":%d,\"category\":\"%c\",\"prompt_token_ids\":[1],\"output_token_ids\":[]}\n", i,
            "abc"[(i >= 3) + (i >= 33)]);
    }
    const char *path = scratch_write("t", keep_until_exit(text_take(&file)));
    Digest digests[3];
    for (int run = 0; run < 3; run++) {
        TraceSet traces;
        Error err;
        TraceFilter filter = {.sample_traces = 10, .max_traces = 20, .sample_seed = run / 2};
        assert_ok(traces_load(&traces, path, &filter, &err), err);
        char categories[16] = "";
        cr_assert_eq(traces.count, 10);
        for (size_t i = 0; i < traces.count; i++) categories[i] = *traces.items[i].category;
        cr_assert_str_eq(categories, "abbbcccccc");
        digests[run] = traces_digest(&traces);
        traces_free(&traces);
    }
    cr_assert_str_eq(digests[0].hex, digests[1].hex);
    cr_assert_str_neq(digests[0].hex, digests[2].hex);
}
