#include "base/text.h"
#include "sim/spec/drafters/drafter.h"
#include "sim/spec/rules.h"
#include "tests/support/jobs.h"

#include <math.h>

// Tokens are letters.
static const char *lookup_as(EngineKind engine, const char *text, int shortest, int longest,
                             int limit) {
    static char letters[MAX_DRAFT_LENGTH + 1];
    int32_t tokens[64], drafts[MAX_DRAFT_LENGTH];
    int length = (int)strlen(text);
    for (int i = 0; i < length; i++) tokens[i] = (unsigned char)text[i];
    Drafter *drafter = NULL;
    Error err = {0};
    SpecOptions spec = {.draft_length = limit,
                        .drafter = DRAFTER_NGRAM,
                        .engine = engine,
                        .ngram_min = shortest,
                        .ngram_max = longest};
    assert_ok(drafter_open(&drafter, &(DrafterSetup){.spec = &spec}, &err), err);
    int count =
        drafter->type->look_up(drafter, &(History){0, tokens, 1, length - 1}, limit, drafts);
    drafter_close(drafter);
    for (int i = 0; i < count; i++) letters[i] = (char)drafts[i];
    letters[count] = 0;
    return letters;
}

#define lookup(...) lookup_as(ENGINE_REFERENCE, __VA_ARGS__)

Test(ngram, vllm_s_follows_the_latest_occurrence_and_fills_up_with_the_newest_token) {
    cr_assert_str_eq(lookup_as(ENGINE_VLLM, "abcde", 1, 3, 2), "ee");
    cr_assert_str_eq(lookup_as(ENGINE_VLLM, "abXabYab", 2, 2, 1), "Y");
    cr_assert_str_eq(lookup_as(ENGINE_VLLM, "abcXbcYabc", 2, 3, 2), "Xb", "the longest goes first");
    cr_assert_str_eq(lookup_as(ENGINE_VLLM, "abXb", 2, 3, 2), "bb");
    cr_assert_str_eq(lookup_as(ENGINE_VLLM, "abcab", 1, 2, 5), "cabbb");
}

Test(ngram, follows_the_earliest_occurrence_of_the_longest_suffix) {
    cr_assert_str_eq(lookup("abcde", 1, 3, 2), "");
    cr_assert_str_eq(lookup("abXabYab", 2, 2, 1), "X");
    cr_assert_str_eq(lookup("bcXabcYZabc", 2, 3, 2), "YZ");
    cr_assert_str_eq(lookup("bcXabcYZabc", 2, 2, 2), "Xa");
    cr_assert_str_eq(lookup("abXb", 2, 3, 2), "");
    cr_assert_str_eq(lookup("abcab", 1, 2, 8), "cab", "it stops at the end of the text");
    cr_assert_str_eq(lookup("aaaa", 1, 3, 8), "a");
}

static Stage *stage_with_drafts(const char *drafts) {
    Stage *stage = stage_open(DEVICE_CPU, BUNDLED_MODEL, (ModelOptions){0});
    stage_add_trace(stage, (int32_t[]){5, 6, 10, 11, 12, 13, 14, 15}, 2, 8);
    stage->job.spec.drafter = DRAFTER_RECORDED;
    stage->job.spec.drafts = scratch_write("drafts.jsonl", drafts);
    return stage;
}

Test(recorded, drafts_come_from_the_round_s_position) {
    Stage *stage = stage_with_drafts("{\"id\": \"other\", \"drafts\": 1}\n"
                                     "{\"id\": \"trace-1\", \"drafts\": "
                                     "[[11, 99], [12], [], [14, 15, 0, 0], [15], []]}\n");
    for (RunMode mode = MODE_REPLAY; mode <= MODE_SCAN; mode++) {
        stage->job.engine.mode = mode;
        const Record *record = job_record(&stage->job);
        cr_assert_eq(rows_in(record, "rounds"), 3);
        cr_assert_arr_eq(ints_in(record, "rounds", "position"), ((int32_t[]){2, 4, 5}), 12);
        cr_assert_arr_eq(ints_in(record, "rounds", "drafted"), ((int32_t[]){2, 0, 3}), 12);
        cr_assert_arr_eq(ints_in(record, "rounds", "accepted"), ((int32_t[]){1, 0, 2}), 12);
        cr_assert_eq(sum_in(record, "traces", "num_drafts"), 2, "no proposal is no draft");
    }
}

Test(recorded, a_bad_file_is_refused_by_line_and_cause) {
    const char *cases[][2] = {
        {"\n{\"id\": \"trace-1\", \"drafts\": [[1]]}", "drafts.jsonl:2: \"drafts\" has 1 lists"},
        {"{\"id\": \"trace-1\", \"drafts\": [[], [], [1, 9999], [], []]}",
         "drafts.jsonl:1: drafts[2]: draft 1 is not a token"},
        {"{\"id\": \"trace-1\", \"drafts\": [1, 2, 3, 4, 5]}", "drafts[0]: is not a list"},
        {"{\"drafts\": []}", "drafts.jsonl:1: the record has no \"id\""},
        {"{\"id\": \"other\", \"drafts\": []}", "no drafts for the trace on line 1"},
        {"{\"id\": \"trace-1\", \"drafts\": [[], [], [], [], []]}\n{\"id\": \"trace-1\"}",
         "drafts.jsonl:2: line 1 has the same id"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *message = job_refusal(&stage_with_drafts(cases[i][0])->job);
        assert_contains(message, cases[i][1]);
    }
}

Test(script, rates_are_shares_of_all_rounds_and_go_on_by_their_last_ratio) {
    enum { ROUNDS = 40000 };
    const double expected[] = {0.8, 0.4, 0.2, 0.1};
    int reached[COUNT_OF(expected)] = {0};
    for (int position = 0; position < ROUNDS; position++) {
        int accepted = scripted_outcome(&(SpecOptions){.accept_rates = {2, {0.8, 0.4}}},
                                        &(Sequence){.key = 7, .position = position});
        for (int i = 0; i < min_int(accepted, COUNT_OF(expected)); i++) reached[i]++;
    }
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        cr_assert(fabs((double)reached[i] / ROUNDS - expected[i]) < 0.01, "draft %zu", i + 1);
    }
}
