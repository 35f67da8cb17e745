// Engine reports in every format, and their matching to traces.
#include "analysis/observed/evidence.h"
#include "analysis/observed/reports/read.h"
#include "tests/support/scratch.h"

TestSuite(observed, .timeout = 20);

static Observed read_report(const char *text) {
    Observed observed = {0};
    Error err = {0};
    assert_ok(observed_read(&observed, scratch_write("report", text), (ReportOptions){0}, &err),
              err);
    return observed;
}

// Every report below is of 200 rounds, of which 150 accepted one draft and 90 both.
static void assert_usual_totals(const char *text) {
    Observed observed = read_report(text);
    const Totals *totals = &observed.totals;
    cr_assert(totals->drafts == 200 && totals->accepted == 240 && totals->at[0] == 150 &&
                  totals->at[1] == 90 && totals->positions == 2 && observed.draft_length == 2,
              "%g rounds, %g accepted (%g, %g) from:\n%s", totals->drafts, totals->accepted,
              totals->at[0], totals->at[1], text);
    observed_free(&observed);
}

#define COUNTER(name, labels, value)                                                               \
    "vllm:spec_decode_num_" name "{model_name=\"a \\\"b}\"," labels "} " #value "\n"
#define SCRAPE(engine, drafts, accepted, first, second)                                            \
    "# HELP vllm:spec_decode_num_drafts_total Number of spec decoding drafts.\n" COUNTER(          \
        "drafts_total", "engine=\"" #engine "\"", drafts)                                          \
        COUNTER("drafts_created", "engine=\"" #engine "\"", 1.7e+09)                               \
            COUNTER("accepted_tokens_total", "engine=\"" #engine "\"", accepted)                   \
                COUNTER("accepted_tokens_per_pos_total", "engine=\"" #engine "\",position=\"0\"",  \
                        first) COUNTER("accepted_tokens_per_pos_total",                            \
                                       "engine=\"" #engine "\",position=\"1\"", second)

Test(observed, prometheus_sums_engines_and_subtracts_scrapes) {
    assert_usual_totals(SCRAPE(0, 200.0, 2.4e+02, 150.0, 90.0));
    assert_usual_totals(SCRAPE(0, 120, 140, 100, 40) SCRAPE(1, 80, 100, 50, 50));
    assert_usual_totals(SCRAPE(0, 10, 7, 5, 2) SCRAPE(0, 210, 247, 155, 92));
}

#define LOG_LINE(accepted, drafted, rates)                                                         \
    "(APIServer pid=7) INFO 01-02 03:04:05 [metrics.py:96] SpecDecoding metrics: Mean acceptance " \
    "length: 2.20, Accepted throughput: 9.00 tokens/s, Drafted throughput: 9.00 tokens/s, "        \
    "Accepted: " #accepted " tokens, Drafted: " #drafted                                           \
    " tokens, Per-position acceptance rate: " rates ", Avg Draft acceptance rate: 60.0%\r\n"

Test(observed, log_lines_are_summed) {
    assert_usual_totals(
        LOG_LINE(140, 240, "0.833, 0.333") "other\n" LOG_LINE(100, 160, "0.625, 0.625"));
    // Some rounds had one draft only, so the drafted tokens do not give the rounds.
    assert_usual_totals(LOG_LINE(240, 350, "0.750, 0.450"));
}

Test(observed, large_intervals_carry_their_rounding) {
    Observed observed = read_report(LOG_LINE(120037, 200000, "0.750, 0.450"));
    cr_assert_float_eq(observed.totals.rounding_variance, 100.0 * 100 / 12, 1e-6);
    observed_free(&observed);
}

#define BENCHMARK                                                                                  \
    "---------------Speculative Decoding---------------\n"                                         \
    "Acceptance length:                       2.20\n"                                              \
    "Drafts:                                  200\n"                                               \
    "Draft tokens:                            400\n"                                               \
    "Accepted tokens:                         240\n"                                               \
    "Per-position acceptance (%):\n"                                                               \
    "  Position 0:                            75.00\n"                                             \
    "  Position 1:                            45.00\n"

Test(observed, benchmark_output_and_json) {
    assert_usual_totals(LOG_LINE(1, 2, "1.000, 0.000") BENCHMARK);
    assert_usual_totals("num_drafts: 200\nnum_draft_tokens: 400\nnum_accepted_tokens: 240\n"
                        "acceptance at token 0: 0.75\nacceptance at token 1: 0.45\n");
    assert_usual_totals("{\"spec_decode_num_drafts\": 200, \"spec_decode_accepted_tokens\": 240,\n"
                        " \"spec_decode_per_position_acceptance_rates\": [0.75, 0.45]}");
    assert_usual_totals("[ {\"num_drafts\": 200, \"accepted_per_position\": [150, 90]}]");
}

#define PLAIN_LINE                                                                                 \
    "SpecDecoding metrics: Accepted: 240 tokens, Drafted: 400 tokens, Verified: 400 tokens, "      \
    "Per-position acceptance rate: 0.750, 0.450, Avg Draft acceptance rate: 60.0%"
#define API_SAMPLE(name, labels, value)                                                            \
    "{\"metric\": {\"__name__\": \"vllm:spec_decode_num_" name "\"" labels                         \
    "}, \"value\": [1, \"" #value "\"]}"

Test(observed, wrapping_changes_no_count) {
    static const char *const reports[] = {
        "\x1b[0;36m(APIServer pid=7)\x1b[0;0m \x1b[32mINFO\x1b[0m " PLAIN_LINE "\x1b[0m",
        "```\n> " PLAIN_LINE "\n```\n",
        "{\"log\": \"" PLAIN_LINE "\\n\", \"stream\": \"stdout\"}\nINFO: plain\n",
        "{\"text\": \"" PLAIN_LINE "\", \"record\": {\"message\": \"" PLAIN_LINE "\"}}",
        "{\"log\": \"{\\\"message\\\": \\\"" PLAIN_LINE "\\\"}\"}",
        "{\"events\": [{\"message\": \"up\"}, {\"message\": \"" PLAIN_LINE "\"}]}",
        "2026-01-02T10:00:00Z stdout F {\"msg\": \"" PLAIN_LINE "\"}",
        "SpecDecoding\u00a0metrics: Accepted:\u00a0240 tokens, Drafted: 400 tokens, Per-position "
        "acceptance rate: 0.750,\u00a00.450",
        "starting\n{broken\n" PLAIN_LINE,
        "$ cat out.json\n{\n \"result\": {\n  \"num_drafts\": 200,\n  \"accepted_per_position\": "
        "[\n150,\n90]}}",
        "m.txt:3:ray_vllm_spec_decode_num_drafts 200\n"
        "m.txt:4:ray_vllm_spec_decode_num_accepted_tokens_per_pos{position=\"0\"} 150 1700000000\n"
        "m.txt:5:ray_vllm_spec_decode_num_accepted_tokens_per_pos{position=\"1\"} 90 1700000000\n",
        "{\"data\": {\"result\": [" API_SAMPLE("drafts_total", "", 200) ", " API_SAMPLE(
            "accepted_tokens_per_pos_total", ", \"position\": \"0\"",
            150) ", " API_SAMPLE("accepted_tokens_per_pos_total", ", \"position\": \"1\"",
                                 90) "]}}",
    };
    for (size_t i = 0; i < COUNT_OF(reports); i++) assert_usual_totals(reports[i]);
}

Test(observed, other_engines_give_the_same_counts) {
    assert_usual_totals(
        "slot print_timing: id  0 | task 4 | draft acceptance = 0.6 (  240 accepted "
        "/   400 generated), mean len =  2.20\n"
        "slot print_timing: id  0 | task 4 |      acc per pos = (0.750, 0.450)\n");
    assert_usual_totals("trtllm_spec_decode_drafted_tokens_total{token_position=\"0\"} 200\n"
                        "trtllm_spec_decode_drafted_tokens_total{token_position=\"1\"} 200\n"
                        "trtllm_spec_decode_accepted_tokens_total{token_position=\"0\"} 150\n"
                        "trtllm_spec_decode_accepted_tokens_total{token_position=\"1\"} 90\n");
    static const char *const without_positions[] = {
        "draft acceptance rate = 0.60000 (  240 accepted /   400 generated)",
        "{\"timings\": {\"draft_n\": 400, \"draft_n_accepted\": 240}}",
        "[{\"specDecodingStats\": {\"numDraftTokens\": 400, \"numAcceptedTokens\": 240, "
        "\"numRequestsWithDraftTokens\": 200}}]",
        "SpecDecoding metrics: Draft acceptance rate: 60.0%, Accepted: 240 tokens, Drafted: 400 "
        "tokens",
        "vllm:spec_decode_num_accepted_tokens_total 260\nvllm:spec_decode_num_draft_tokens_total "
        "400\n"
        "vllm:spec_decode_num_emitted_tokens_total 440\n",
        "sglang:spec_accept_length 3.5\nsglang:spec_verify_calls_total 200\n"
        "sglang:generation_tokens_total{is_streaming=\"true\"} 450\n"
        "sglang:num_requests_total{is_streaming=\"true\"} 10\n",
    };
    for (size_t i = 0; i < COUNT_OF(without_positions); i++) {
        Observed observed = {0};
        Error err = {0};
        assert_ok(observed_read(&observed, scratch_write("report", without_positions[i]),
                                (ReportOptions){.draft_length = 2}, &err),
                  err);
        cr_assert(observed.totals.drafts == 200 && observed.totals.accepted == 240, "%s",
                  without_positions[i]);
        observed_free(&observed);
    }
}

#define MARK(when) "# specsim scrape: " #when "\n"

Test(observed, a_resumed_recording_counts_only_what_its_scrapes_enclose) {
    assert_usual_totals(MARK(before) SCRAPE(0, 10, 7, 5, 2) MARK(after) SCRAPE(0, 130, 147, 105, 42)
                            MARK(before) SCRAPE(0, 5, 3, 2, 1) MARK(after)
                                SCRAPE(0, 85, 103, 52, 51));
    assert_usual_totals(MARK(before) MARK(after) SCRAPE(0, 200, 240, 150, 90));
}

Test(observed, a_report_states_engine_and_dtype) {
    static const struct {
        const char *text, *engine;
        bool fp32;
    } cases[] = {
        {"speculative_config=SpeculativeConfig(num_spec_tokens=2), dtype=torch.float32, "
         "quantization=None, kv_cache_dtype=auto\n" PLAIN_LINE,
         "vllm", true},
        {"speculative_config=SpeculativeConfig(), dtype=torch.float32, "
         "kv_cache_dtype=fp8\n" PLAIN_LINE,
         "vllm", false},
        {"tensor([1.], dtype=torch.float32)\n" PLAIN_LINE, "vllm", false},
        {"{\"accepted_per_round\": [1], \"engine\": \"sglang\", \"engine_dtype\": \"float32\"}",
         "sglang", true},
        {"{\"accepted_per_round\": [1]}", NULL, false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Observed observed = read_report(cases[i].text);
        cr_assert(string_equals(observed.stated.engine, cases[i].engine), "%s", cases[i].text);
        cr_assert_eq(observed.stated.fp32 && !observed.stated.quantised, cases[i].fp32, "%s",
                     cases[i].text);
        observed_free(&observed);
    }
}

Test(observed, totals_lose_the_bonus_token) {
    assert_usual_totals(SCRAPE(0, 200, 440, 150, 90));
    assert_usual_totals("{\"num_drafts\": 200, \"num_draft_tokens\": 400, \"num_accepted_tokens\": "
                        "440, \"accepted_per_position\": [200, 150, 90]}");
}

Test(observed, sglang_gives_the_mean) {
    const char *const reports[] = {
        ("[2025-01-01 00:00:00 TP0] Decode batch. #running-req: 3, #token: 9, accept len: 2.00, x\n"
         "[2025-01-01 00:00:01 TP0] Decode batch, #running-req: 1, #token: 9, accept len: 3.00, "
         "x\n"),
        "Accept length:                           2.25\n", "{\"accept_length\": 2.25}"};
    for (size_t i = 0; i < COUNT_OF(reports); i++) {
        Observed observed = read_report(reports[i]);
        cr_assert_float_eq(totals_length(&observed.totals), 2.25, 1e-12);
        observed_free(&observed);
    }
}

Test(observed, bad_reports_name_line_and_cause) {
    static const char *const cases[][2] = {
        {"", "report: no acceptance counts"},
        {"{\"id\": \"a\"}", "report: no acceptance counts"},
        {SCRAPE(0, 0, 0, 0, 0), "no round with drafts"},
        {SCRAPE(0, NaN, 0, 0, 0), "report:2: "},
        {SCRAPE(0, 200, 300, 150, 90), "add up to 240 accepted tokens, not to 300"},
        {SCRAPE(0, 200, 240, 90, 150), "more rounds accepted position 1"},
        {SCRAPE(0, 9, 7, 5, 2) SCRAPE(0, 8, 7, 5, 2), "report:8: the counter fell"},
        {SCRAPE(0, 9, 7, 5, 2) "vllm:spec_decode_num_drafts_total{model_name=\"c\"} 1",
         "two models"},
        {"vllm:spec_decode_num_drafts_total{a=\"b 1", "report:1: the counter's labels"},
        {"vllm:spec_decode_num_accepted_tokens_total 5", "num_drafts_total is missing"},
        {"sglang:spec_accept_length{a=\"b\"} 2.5", "only the last log interval"},
        {"\n\nSpecDecoding metrics: Accepted: 4 tokens,", "report:3: a line of counts without"},
        {LOG_LINE(1, 1, "1.000") LOG_LINE(1, 2, "1.000, 0.000"), "report:2: 2 positions"},
        {BENCHMARK BENCHMARK, "report:11: a second benchmark result"},
        {"{\"accepted_per_round\": [1]}\n{\"accepted_per_round\": [-1]}", "report:2: accepted_per"},
        {"{\"accepted_per_round\": [1.5]}", "whole numbers"},
        {"{\"num_drafts\": 1}", "num_drafts needs num_accepted_tokens"},
        {"{\"accept_length\": 2}\n{\"accept_length\": 3}", "report:2: a second benchmark"},
        {"Accept length: 2\nAccept length: 3", "report:2: a second benchmark"},
        {"{\"accepted_per_round\": [1]}\n{\"accepted_per", "report:2: not valid JSON"},
        {"[{'spec_verify_ct': 3}, {'spec_verify_ct': 4}]", "several requests on one line"},
        {"[AL] AVERAGE: 2.95", "means over requests"},
        {"[DT] AVERAGE: 6.00\n[ADT] AVERAGE: 2.00", "--set draft_length=K"},
        {"server_args={'speculative_eagle_topk': 4}",
         "report:1: speculative_eagle_topk=4 is a tree"},
        {"python -m sglang.launch_server --speculative-eagle-topk 8", "topk=8 is a tree"},
        {"{\"speculative_token_tree\": \"[(0,), (1,)]\"}", "is a tree"},
        {"num_spec_tokens=3\nnum_spec_tokens=4", "report:2: a draft length of 4, after one of 3"},
        {"{\"choices\": [{\"text\": \"Accept length: 2.5\"}]}", "no acceptance counts"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Observed observed = {0};
        Error err = {0};
        cr_assert_not(observed_read(&observed, scratch_write("report", cases[i][0]),
                                    (ReportOptions){0}, &err),
                      "%s", cases[i][0]);
        cr_assert_eq(err.kind, ERROR_INPUT);
        assert_contains(err.message, cases[i][1]);
        observed_free(&observed);
    }
}

// Two traces, whose rounds accept 2, 0, 1 and 1, 2 drafts.
static bool gather(const char *text, int draft_length, Evidence *evidence, Error *err) {
    static char *const ids[] = {"a", "7"};
    static const int32_t output_tokens[] = {7, 6};
    Observed observed = read_report(text);
    bool ok = evidence_gather(
        evidence, &observed,
        &(Served){
            .ids = ids, .output_tokens = output_tokens, .count = 2, .draft_length = draft_length},
        err);
    observed_free(&observed);
    return ok;
}

#define ROUNDS(id, list) "{\"id\": " #id ", \"accepted_per_round\": " list "}\n"
#define VLLM(field, list)                                                                          \
    "{\"id\": \"cmpl\", \"metrics\": {\"speculative_decoding\": {\"" field "\": " list "}}}\n"

Test(observed, lists_are_read_however_they_are_spelt) {
    static const char *const spellings[] = {
        ROUNDS(7, "[1, 2]") ROUNDS("a", "[2, 0, 1]") ROUNDS("other", "[0]"),
        ROUNDS("a", "[3, 1, 2]") ROUNDS(7, "[2, 3]"),
        ROUNDS("a", "[0, 2, 0, 1]") ROUNDS(7, "[0, 1, 2]"),
        ROUNDS("a", "[1, 3, 1, 2]") ROUNDS(7, "[1, 2, 3]"),
        VLLM("per_step_accepted", "[2, 0, 1]") VLLM("per_step_accepted", "[1, 2]"),
    };
    static const int8_t cells[] = {2, -1, -1, 0, 1, -1, 1, -1, 2, -1, -1};
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        Evidence evidence = {0};
        Error err = {0};
        assert_ok(gather(spellings[i], 0, &evidence, &err), err);
        cr_assert_eq(evidence.detail, DETAIL_ROUNDS);
        cr_assert_eq(evidence.draft_length, 2);
        cr_assert_arr_eq(evidence.rounds.cells, cells, sizeof cells, "%s", spellings[i]);
        evidence_free(&evidence);
    }
}

Test(observed, requests_and_bare_totals_give_the_same_sums) {
    static const char *const reports[] = {
        VLLM("acceptance_histogram", "[1, 1, 1]") VLLM("acceptance_histogram", "[0, 1, 1]"),
        "{\"meta_info\": {\"id\": \"a\", \"spec_verify_ct\": 3}}"
        "{\"meta_info\": {\"id\": \"7\", \"spec_verify_ct\": 2}}",
        "{\"choices\": [{\"meta_info\": {\"spec_accept_histogram\": [1, 1, 1]}}]}"
        "{\"meta_info\": {\"spec_verify_ct\": 2, \"spec_correct_drafts_histogram\": [0, 1, 1]}}",
        "{'id': 'a', 'spec_verify_ct': 3}\n{'id': '7', 'spec_verify_ct': 2}",
        "{\"7\": {\"spec_verify_ct\": 2}, \"a\": {\"spec_verify_ct\": 3}}",
        "{\"id\": \"batch\", \"results\": [" ROUNDS(7, "[1, 2]") ", " ROUNDS("a", "[2, 0, 1]") "]}",
        "{\"custom_id\": 7, \"response\": {\"body\": " VLLM(
            "per_step_accepted", "[1, 2]") "}}"
                                           "{\"custom_id\": \"a\", \"response\": {\"body\": " VLLM(
                                               "per_step_accepted", "[2, 0, 1]") "}}",
        "data: " ROUNDS("a", "[2]") "data: " ROUNDS("a", "[2, 0, 1]") "data: " ROUNDS(
            7, "[1, 2]") "data: [DONE]",
        "{\"num_drafts\": 5, \"num_accepted_tokens\": 11}", // with the bonus token
    };
    for (size_t i = 0; i < COUNT_OF(reports); i++) {
        Evidence evidence = {0};
        Error err = {0};
        assert_ok(gather(reports[i], 2, &evidence, &err), err);
        cr_assert(evidence.totals.drafts == 5 && evidence.totals.accepted == 6, "%s", reports[i]);
        evidence_free(&evidence);
    }
}

Test(observed, counts_of_other_text_or_settings_are_refused) {
    static const char *const cases[][2] = {
        {ROUNDS("a", "[2, 2, 2, 2, 2, 0]"), "do not add up to their traces"},
        {ROUNDS("a", "[0]"), "do not add up to their traces"},
        {ROUNDS("x", "[2, 2]"), "cannot be matched in order"},
        {ROUNDS("a", "[2, 2]") ROUNDS("a", "[2, 2]"), "line 2 repeats the id"},
        {ROUNDS("a", "[4, 0]"), "accepted 4 drafts, but draft_length is 2"},
        {LOG_LINE(1, 1, "1.000"), "drafted 1 tokens a round, but draft_length is 2"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Evidence evidence = {0};
        Error err = {0};
        cr_assert_not(gather(cases[i][0], 2, &evidence, &err), "%s", cases[i][0]);
        assert_contains(err.message, cases[i][1]);
        evidence_free(&evidence);
    }
}
