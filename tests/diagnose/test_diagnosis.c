// Verdicts on made-up drafters, for which the truth is known.
#include "analysis/observed/diagnosis.h"
#include "analysis/observed/totals_fit.h"
#include "base/random.h"
#include "tests/support/scratch.h"

enum { TRACES = 200, OUTPUT = 120, DRAFT_LENGTH = 4, SEEDS = 10 };
#define HIT_RATE 0.7
#define NEAR_TIE_RATE 0.003 // of drafts; it changes about 0.7% of the rounds

// A drafter misses `spoiled` of the tokens that the correct one hits, from draft `first` on, and
// hits `helped` of those that it misses.
typedef struct {
    char *name;
    double spoiled, helped;
    int first;
} Drafter;

enum { CORRECT, LARGE, LATE, SUBTLE, IDLE, LISTED, UNLISTED = LISTED };
static const Drafter drafters[] = {
    {"none", 0, 0, 0},           {"large", 0.3, 0, 0}, {"late", 0.3, 0, 1},
    {"subtle", 0.009, 0.021, 0}, {"idle", 0, 0, 0},    {"unlisted", 0.1, 0, 0},
};

typedef struct {
    int drafter;
    uint64_t seed; // of the text and the near-ties
    LastRound last;
    size_t traces; // that the engine served
    Detail detail;
} Engine;

static bool hits(Engine engine, uint64_t token_key, int index, double near_ties) {
    const Drafter *drafter = &drafters[engine.drafter];
    bool hit = random_uniform(token_key) < HIT_RATE;
    float fault = random_uniform(random_key(token_key, 1 + engine.drafter));
    if (index >= drafter->first) hit = hit ? fault >= drafter->spoiled : fault < drafter->helped;
    float tie = random_uniform(random_key(token_key, 0));
    return tie < near_ties * (hit ? 1 - HIT_RATE : HIT_RATE) * 2 ? !hit : hit;
}

static size_t serve(Engine engine, size_t trace, double near_ties, int32_t *counts) {
    size_t count = 0;
    uint64_t key = random_key(engine.seed, trace);
    for (int cell = 0, accepted = 0; cell < OUTPUT - 1; cell += accepted + 1) {
        int left = OUTPUT - 1 - cell;
        accepted = 0;
        while (accepted < DRAFT_LENGTH &&
               hits(engine, random_key(key, cell + accepted), accepted, near_ties)) {
            accepted++;
        }
        if (engine.last == LAST_DROPPED && accepted + 1 >= left) break;
        int limit = engine.last == LAST_UNCUT ? accepted : left - (engine.last == LAST_EMITTED);
        counts[count++] = min_int(accepted, limit);
    }
    return count;
}

static Evidence report(Engine engine, double near_ties) {
    static char *ids[TRACES];
    int32_t outputs[TRACES], counts[OUTPUT];
    Observed observed = {.format = "made up"};
    for (size_t i = 0; i < TRACES; i++) {
        if (!ids[i]) ids[i] = string_format("%zu", i);
        outputs[i] = OUTPUT;
    }
    for (size_t i = 0; i < engine.traces; i++) {
        size_t count = serve(engine, i, near_ties, counts);
        if (engine.detail >= DETAIL_REQUESTS) {
            observed_add_request(
                &observed, &(ObservedRequest){.id = ids[i], .counts = counts, .count = count});
        }
        for (size_t round = 0; round < count; round++) {
            observed.totals.drafts++;
            observed.totals.accepted += counts[round];
            for (int j = 0; j < counts[round]; j++) observed.totals.at[j]++;
        }
    }
    observed.totals.positions = engine.detail == DETAIL_MEAN ? 0 : DRAFT_LENGTH;
    Evidence evidence = {0};
    Error err = {0};
    Served served = {ids, outputs, TRACES, .draft_length = DRAFT_LENGTH};
    assert_ok(evidence_gather(&evidence, &observed, &served, &err), err);
    evidence.detail = engine.detail;
    observed_free(&observed);
    return evidence;
}

typedef struct {
    DiagnosisVerdict verdict;
    bool consistent;
    int first;
    Standing standings[LISTED];
    size_t notes;
} Answer;

static Answer ask(Engine engine) {
    Hypothesis hypotheses[LISTED];
    Evidence replays[LISTED], evidence = report(engine, NEAR_TIE_RATE);
    for (int i = 0; i < LISTED; i++) {
        replays[i] = report((Engine){i, engine.seed, LAST_CUT, TRACES, DETAIL_ROUNDS}, 0);
        hypotheses[i] = (Hypothesis){.name = drafters[i].name, .rounds = replays[i].rounds};
    }
    Diagnosis diagnosis;
    diagnose(&diagnosis, &evidence, hypotheses, LISTED,
             (DiagnosisOptions){.near_ties = DEFAULT_NEAR_TIES});
    Answer answer = {diagnosis.verdict, diagnosis.consistent,
                     (int)(diagnosis.ranking->hypothesis - hypotheses),
                     .notes = json_array_size(diagnosis.notes)};
    for (int i = 0; i < LISTED; i++) {
        const Candidate *candidate = &diagnosis.ranking[i];
        answer.standings[candidate->hypothesis - hypotheses] = candidate->standing;
        evidence_free(&replays[i]);
    }
    diagnosis_free(&diagnosis);
    evidence_free(&evidence);
    return answer;
}

TestSuite(diagnosis, .timeout = 120);

Test(diagnosis, counts_by_round_or_request_find_every_fault) {
    for (LastRound last = 0; last < LAST_ROUND_KINDS; last++) {
        for (int drafter = CORRECT; drafter < IDLE; drafter++) {
            for (Detail detail = DETAIL_REQUESTS; detail <= DETAIL_ROUNDS; detail++) {
                Answer answer = ask((Engine){drafter, last, last, TRACES, detail});
                cr_assert_eq(answer.verdict, drafter ? VERDICT_FAULT : VERDICT_CORRECT,
                             "drafter %d, last round %d, detail %d", drafter, last, detail);
                cr_assert_eq(answer.first, drafter);
                cr_assert_eq(answer.standings[IDLE], STANDING_NO_EFFECT);
            }
        }
    }
}

Test(diagnosis, totals_name_large_faults_and_never_a_wrong_one) {
    int undecided = 0;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        for (int drafter = CORRECT; drafter < IDLE; drafter++) {
            Answer answer =
                ask((Engine){drafter, seed, seed % LAST_ROUND_KINDS, TRACES, DETAIL_POSITIONS});
            bool large = drafter == LARGE || drafter == LATE;
            cr_assert_eq(answer.standings[drafter], STANDING_FITS, "seed %d", (int)seed);
            cr_assert_eq(answer.notes, 0, "seed %d: last rounds passed for other text", (int)seed);
            if (large) cr_assert_eq(answer.verdict, VERDICT_FAULT, "seed %d", (int)seed);
            undecided += answer.verdict == VERDICT_CANNOT_TELL;
        }
    }
    cr_assert_geq(undecided, SEEDS / 2);
}

Test(diagnosis, an_unlisted_fault_is_none_of_these) {
    for (Detail detail = DETAIL_MEAN; detail <= DETAIL_ROUNDS; detail++) {
        Answer answer = ask((Engine){UNLISTED, 1, LAST_UNCUT, TRACES, detail});
        cr_assert_eq(answer.verdict, VERDICT_NONE_OF_THESE, "detail %d", detail);
        cr_assert_not(answer.consistent);
    }
}

Test(diagnosis, totals_of_some_of_the_text_raise_no_alarm) {
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        Answer answer = ask((Engine){CORRECT, seed, LAST_CUT, TRACES / 4, DETAIL_POSITIONS});
        cr_assert(answer.consistent, "seed %d", (int)seed);
        cr_assert_eq(answer.standings[LARGE], STANDING_MISFIT);
        cr_assert_eq(answer.notes, 1);
    }
}

// An approximate fault of the later drafts is no excuse for first drafts that differ.
Test(diagnosis, rounds_that_a_fault_cannot_change_are_held_to_the_strict_limit) {
    Evidence correct = report((Engine){CORRECT, 1, LAST_CUT, TRACES, DETAIL_ROUNDS}, 0);
    Evidence late = report((Engine){LATE, 1, LAST_CUT, TRACES, DETAIL_ROUNDS}, 0);
    Hypothesis hypotheses[] = {{"none", correct.rounds, 0}, {"late", late.rounds, 1}};
    for (int i = 0; i < 2; i++) hypotheses[i].rounds.draft_length = DRAFT_LENGTH;
    static const int engines[] = {LATE, UNLISTED};
    for (size_t i = 0; i < COUNT_OF(engines); i++) {
        Evidence evidence =
            report((Engine){engines[i], 1, LAST_CUT, TRACES, DETAIL_ROUNDS}, NEAR_TIE_RATE);
        Diagnosis diagnosis;
        diagnose(&diagnosis, &evidence, hypotheses, 2,
                 (DiagnosisOptions){.near_ties = DEFAULT_NEAR_TIES});
        cr_assert_eq(diagnosis.verdict, engines[i] == LATE ? VERDICT_FAULT : VERDICT_NONE_OF_THESE);
        diagnosis_free(&diagnosis);
        evidence_free(&evidence);
    }
    evidence_free(&correct);
    evidence_free(&late);
}

// The fault changes the first round of one trace, and the engine sides with the correct drafter.
Test(diagnosis, one_round_rules_a_fault_out_only_in_fp32) {
    Engine engine = {CORRECT, 1, LAST_CUT, TRACES, DETAIL_ROUNDS};
    Evidence correct = report(engine, 0), faulty = report(engine, 0);
    faulty.rounds.cells[0] = (int8_t)!faulty.rounds.cells[0];
    Hypothesis hypotheses[] = {{"none", correct.rounds, 0}, {"tiny", faulty.rounds, 0}};
    for (int fp32 = 0; fp32 < 2; fp32++) {
        Diagnosis diagnosis;
        Text text = {0};
        diagnose(&diagnosis, &correct, hypotheses, 2,
                 (DiagnosisOptions){.near_ties = fp32 ? FP32_NEAR_TIES : DEFAULT_NEAR_TIES});
        diagnosis_write(&diagnosis, FORMAT_TEXT, &text);
        cr_assert_eq(diagnosis.verdict, fp32 ? VERDICT_CORRECT : VERDICT_CANNOT_TELL);
        assert_contains(text.data,
                        fp32 ? "a correct drafter." : "a correct drafter in every round");
        text_free(&text);
        diagnosis_free(&diagnosis);
    }
    evidence_free(&correct);
    evidence_free(&faulty);
}

Test(diagnosis, few_rounds_name_no_subtle_fault) {
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        Answer answer = ask((Engine){SUBTLE, seed, LAST_CUT, 2, DETAIL_ROUNDS});
        cr_assert_neq(answer.verdict, VERDICT_FAULT, "seed %d", (int)seed);
    }
}
