// By draft position, and by position in the context.
#include "analysis/observed/symptoms.h"

#include "analysis/observed/stragglers.h"

#include <math.h>

// Shares of what a correct drafter gets accepted.
#define NEXT_TO_NOTHING 0.05
#define HEALTHY 0.9
#define ABOVE_CORRECT 1.02
// Engines cut the drafts of a request's last round, which leaves more of them than this.
#define FULL_DRAFTS 0.95
// The first draft's rate where it alone is accepted, over that in full rounds: more of the rounds
// then start inside an easy stretch.
#define FIRST_ALONE_LOW 0.95
#define FIRST_ALONE_HIGH 1.15
#define MIN_ERRORS 3.5     // standard errors, for a difference to count
#define MIN_EXPECTED 10.0  // accepted drafts or differing rounds, for their absence to count
#define CONTEXT_LEVEL 1e-7 // low, as every position is tried
#define LIMIT_LEVEL 0.01
#define LOST_BEYOND 0.5
#define LOST_AT_LIMIT 0.75

static void add(Symptoms *symptoms, json_t *seen, const char *causes) {
    json_array_append_new(symptoms->found, json_pack("[o, s]", seen, causes));
    symptoms->have_causes |= *causes != '\0';
}

static bool find_collapse(Symptoms *symptoms, const SymptomSearch *search) {
    const Totals *totals = &search->evidence->totals;
    double length = totals_length(totals);
    if (length - 1 >= NEXT_TO_NOTHING * (search->correct_length - 1)) return false;
    Text counts = {0};
    if (totals->drafts)
        text_printf(&counts, "%.0f drafts in %.0f rounds, so ", totals->accepted, totals->drafts);
    add(symptoms,
        json_sprintf(
            "%s is accepted: %sthe acceptance length is %.3f, where a correct replay has %.3f.",
            length > 1 ? "Almost nothing" : "Nothing", text_string(&counts), length,
            search->correct_length),
        "Several causes look alike: unloaded drafter weights (a head, an embedding or a whole "
        "layer that was skipped at load or dropped by quantisation), NaN in the drafter, a "
        "drafter for another target or vocabulary, or its inputs in the wrong order.");
    text_free(&counts);
    return symptoms->collapsed = true;
}

static bool find_short_drafts(Symptoms *symptoms, const SymptomSearch *search) {
    const Evidence *evidence = search->evidence;
    const Totals *totals = &evidence->totals;
    int length = search->correct->draft_length;
    bool counted =
        totals->draft_tokens && totals->draft_tokens < FULL_DRAFTS * totals->drafts * length;
    const char *setting = evidence->stated.varying_length;
    if (evidence->skips_steps || (!counted && !setting)) return false;
    char *sign =
        counted ? string_format("%.0f drafted in %.0f rounds is %.2f a round", totals->draft_tokens,
                                totals->drafts, totals->draft_tokens / totals->drafts)
                : string_format("the engine has %s set", setting);
    add(symptoms,
        json_sprintf("The draft length varies: %s, where the replay always drafts %d.", sign,
                     length),
        "That need be no fault. Set draft_confidence or draft_length_by_batch as the engine has "
        "it, or fix the engine's draft length: see vLLM's num_speculative_tokens_per_batch_size "
        "and enable_adaptive_verification, SGLang's speculative_adaptive, or llama.cpp's "
        "--draft-p-min.");
    free(sign);
    return symptoms->in_no_replay = true;
}

static bool find_surplus(Symptoms *symptoms, const SymptomSearch *search) {
    double ratio = totals_length(&search->evidence->totals) / search->correct_length;
    if (ratio <= ABOVE_CORRECT) return false;
    bool sampled = search->sampled_drafts;
    add(symptoms,
        json_sprintf("The acceptance length is %.0f%% more than %s drafts can give on this text.",
                     100 * (ratio - 1), sampled ? "sampled" : "argmax"),
        sampled ? "The engine may accept by a lenient or synthetic rule, or draft a tree."
                : "If the engine samples its drafts, set acceptance = rejection. Otherwise it may "
                  "accept by a lenient or synthetic rule, or draft a tree.");
    return symptoms->in_no_replay = true;
}

// Of the rounds that got as far as a draft.
typedef struct {
    double reached, rate, correct_rate;
} DraftRate;

static DraftRate draft_rate(const SymptomSearch *search, int position) {
    const Totals *totals = &search->evidence->totals;
    const double *rounds = search->correct_totals->by_convention[LAST_UNCUT].rounds;
    double reached = position ? totals->at[position - 1] : totals->drafts, beyond = 0;
    for (int i = position + 1; i < HISTOGRAM_BINS; i++) beyond += rounds[i];
    return (DraftRate){reached, totals->at[position] / fmax(reached, 1),
                       beyond / fmax(beyond + rounds[position], 1)};
}

static bool is_low(DraftRate draft) {
    double error = sqrt(draft.correct_rate * (1 - draft.correct_rate) / fmax(draft.reached, 1));
    return draft.rate < HEALTHY * draft.correct_rate &&
           draft.correct_rate - draft.rate > MIN_ERRORS * error &&
           draft.reached * draft.correct_rate >= MIN_EXPECTED;
}

#define LATER_STEPS                                                                                \
    "the drafter's later steps: the token, state, position and cache slot that each is fed, and "  \
    "any graph that was captured for them."

static bool find_weak_position(Symptoms *symptoms, const SymptomSearch *search) {
    int position = 0, positions = search->evidence->totals.positions;
    while (position < positions && !is_low(draft_rate(search, position))) position++;
    if (position == positions) return false;
    DraftRate first = draft_rate(search, 0), weak = draft_rate(search, position);
    Text seen = {0};
    if (position == 0) {
        text_append(&seen, "The loss starts at the first draft");
    } else if (position == 1) {
        text_append(&seen, "The first draft is healthy");
    } else {
        text_printf(&seen, "The first %d drafts are healthy", position);
    }
    text_printf(&seen, " (%s%.0f%% accepted, against %.0f%% in a correct replay)",
                position > 1 ? "the first: " : "", 100 * first.rate, 100 * first.correct_rate);
    bool dead = position && weak.rate < NEXT_TO_NOTHING * weak.correct_rate;
    if (dead) {
        text_printf(&seen, ", and later ones are %snever accepted", weak.rate ? "almost " : "");
    } else if (position) {
        text_printf(
            &seen,
            ", but draft %d is accepted in %.0f%% of the rounds that reach it, against %.0f%%",
            position + 1, 100 * weak.rate, 100 * weak.correct_rate);
    }
    add(symptoms, json_sprintf("%s.", seen.data), dead ? "Look at " LATER_STEPS : "");
    text_free(&seen);
    symptoms->in_no_replay |= dead && !weak.rate;
    return true;
}

// A mean cannot tell dead later drafts from a fault that costs as much.
static bool find_first_draft_alone(Symptoms *symptoms, const SymptomSearch *search) {
    const Totals *totals = &search->evidence->totals;
    double first = draft_rate(search, 0).correct_rate, accepted = totals_length(totals) - 1;
    if (totals->positions || search->correct->draft_length < 2 ||
        accepted < FIRST_ALONE_LOW * first || accepted > FIRST_ALONE_HIGH * first) {
        return false;
    }
    add(symptoms,
        json_sprintf("The acceptance length, %.3f, is about what the first draft alone gives in a "
                     "correct replay (%.3f), as if later ones were never accepted.",
                     1 + accepted, 1 + first),
        "Any other loss of that size looks alike, until the counts are by position. Check the "
        "engine's draft length, and " LATER_STEPS);
    return symptoms->look_alike = true;
}

// A small fault leaves the rates alone, but not the rounds.
static void find_changed_rounds(Symptoms *symptoms, const SymptomSearch *search) {
    const Evidence *evidence = search->evidence;
    AgreementByKind agreement =
        round_maps_agreement(&evidence->rounds, search->correct, evidence->included);
    if (!agreement.all.differing) return;
    add(symptoms,
        json_sprintf(
            "%.0f of %.0f rounds (%.1f%%) accept another number of drafts than in a correct "
            "replay. %.0f of them differ at the first draft, and %.0f follow a rejection.",
            agreement.all.differing, agreement.all.shared, 100 * differing_share(agreement.all),
            agreement.first_drafts.differing,
            agreement.all.differing - agreement.after_no_rejection.differing),
        "");
}

// Rounds in which a correct drafter has a draft accepted.
typedef struct {
    double rounds, lost; // lost: the engine has none
} Losses;

static double lost_share(Losses losses) {
    return losses.lost / fmax(losses.rounds, 1);
}

// The chance that rounds like those before lose as many as those after.
static double losses_p(Losses all, Losses after) {
    double chance = (all.lost - after.lost + 1) / (all.rounds - after.rounds + 2);
    return all.rounds - after.rounds < MIN_EXPECTED
               ? 1
               : binomial_tail(after.lost, after.rounds, chance);
}

static int end_of(const Evidence *evidence, size_t trace) {
    return evidence->prompt_tokens[trace] + round_map_tokens(&evidence->rounds, trace) + 1;
}

// Entry p has those from position p on.
static Losses *losses_by_position(const SymptomSearch *search, int end) {
    const Evidence *evidence = search->evidence;
    Losses *losses = NEW(Losses, end + 1);
    for (size_t trace = 0; trace < evidence->traces; trace++) {
        for (int cell = 0;
             evidence->included[trace] && cell < round_map_tokens(search->correct, trace); cell++) {
            int seen = round_map_outcome(&evidence->rounds, trace, cell);
            if (seen == NO_ROUND || round_map_outcome(search->correct, trace, cell) < 1) continue;
            losses[evidence->prompt_tokens[trace] + cell].rounds++;
            losses[evidence->prompt_tokens[trace] + cell].lost += seen == 0;
        }
    }
    for (int position = end; position-- > 0;) {
        losses[position].rounds += losses[position + 1].rounds;
        losses[position].lost += losses[position + 1].lost;
    }
    return losses;
}

// Requests with other prompts end at one position only if a limit stops them.
static bool is_context_limit(const Evidence *evidence, int end) {
    int prompt = 0;
    for (size_t trace = 0; trace < evidence->traces; trace++) {
        if (!evidence->included[trace] || end_of(evidence, trace) != end) continue;
        if (prompt && prompt != evidence->prompt_tokens[trace]) return true;
        prompt = evidence->prompt_tokens[trace];
    }
    return false;
}

static void add_context_symptom(Symptoms *symptoms, const char *what, int near, int from,
                                const Losses *losses, const char *causes) {
    Losses before = {losses->rounds - losses[from].rounds, losses->lost - losses[from].lost};
    add(symptoms,
        json_sprintf(
            "Drafts %s near position %d of the context: from position %d on, %.0f of the %.0f "
            "rounds in which a correct drafter has a draft accepted have none, against %.0f%% "
            "before.",
            what, near, from, losses[from].lost, losses[from].rounds, 100 * lost_share(before)),
        causes);
}

static void find_context_position(Symptoms *symptoms, const SymptomSearch *search) {
    const Evidence *evidence = search->evidence;
    int end = 0, from = 0;
    for (size_t trace = 0; trace < evidence->traces; trace++) {
        if (evidence->included[trace]) end = max_int(end, end_of(evidence, trace));
    }
    Losses *losses = losses_by_position(search, end);
    int last_drafts = max_int(end - search->correct->draft_length - 2, 0);
    double most_apart = 0;
    for (int position = 1; position < last_drafts; position++) {
        Losses after = losses[position],
               before = {losses->rounds - after.rounds, losses->lost - after.lost};
        double gap = lost_share(after) - lost_share(before);
        double apart = gap * sqrt(after.rounds * before.rounds);
        if (apart > most_apart && gap >= LOST_BEYOND) most_apart = apart, from = position;
    }
    if (from && losses_p(*losses, losses[from]) < CONTEXT_LEVEL) {
        while (losses[from].lost == losses[from + 1].lost) from++;
        add_context_symptom(
            symptoms, lost_share(losses[from]) >= HEALTHY ? "stop being accepted" : "begin to fail",
            from, from, losses,
            "Look for a limit of that size: the drafter's max_model_len or "
            "max_position_embeddings, its rotary table, a sliding window, or a block table.");
        symptoms->in_no_replay = true;
    } else if (is_context_limit(evidence, end) &&
               lost_share(losses[last_drafts]) >= LOST_AT_LIMIT &&
               losses_p(*losses, losses[last_drafts]) < LIMIT_LEVEL) {
        add_context_symptom(
            symptoms, "stop being accepted", end, last_drafts, losses,
            "Requests end there, so it is the engine's max_model_len. While one "
            "request is that close to it, vLLM may draft for none of the batch. Raise the limit.");
    }
    free(losses);
}

static void find_stragglers(Symptoms *symptoms, const SymptomSearch *search) {
    const Evidence *evidence = search->evidence;
    Norm norm = {search->correct, search->correct_totals, search->correct_length - 1,
                 search->consistent};
    const struct {
        json_t *seen;
        const char *causes;
    } kinds[] = {
        {straggling_engines(&evidence->intervals, &norm),
         "Look at what sets those apart: their weights as loaded, their devices, or the requests "
         "routed to them."},
        {straggling_intervals(&evidence->intervals, &norm),
         "Look at what changed then: a reload of weights, sleep and wake, a NaN that stays in a "
         "cache, a larger batch, or other traffic than these traces."},
        {evidence->histograms ? straggling_requests(evidence, &norm) : NULL,
         "Look at what they share: a cached prefix, a preemption, a chunked prefill, a request "
         "slot, or sampling settings such as a grammar."},
    };
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
        size_t count = json_array_size(kinds[kind].seen);
        for (size_t i = 0; i < count; i++) {
            add(symptoms, json_incref(json_array_get(kinds[kind].seen, i)),
                i + 1 == count ? kinds[kind].causes : "");
        }
        symptoms->in_no_replay |= count > 0;
        json_decref(kinds[kind].seen);
    }
}

Symptoms symptoms_find(const SymptomSearch *search) {
    Symptoms symptoms = {.found = json_array()};
    bool by_round = search->evidence->detail == DETAIL_ROUNDS && !search->sampled_drafts;
    if (!search->consistent &&
        (find_collapse(&symptoms, search) || find_short_drafts(&symptoms, search))) {
        return symptoms;
    }
    if (by_round && search->evidence->prompt_tokens) find_context_position(&symptoms, search);
    // A loss at some positions of the context is also one of the requests that get there.
    if (!json_array_size(symptoms.found)) find_stragglers(&symptoms, search);
    if (search->consistent || json_array_size(symptoms.found)) return symptoms;
    if (find_surplus(&symptoms, search) || find_weak_position(&symptoms, search) ||
        find_first_draft_alone(&symptoms, search)) {
        return symptoms;
    }
    if (by_round) find_changed_rounds(&symptoms, search);
    double ratio = totals_length(&search->evidence->totals) / search->correct_length;
    if (!json_array_size(symptoms.found)) {
        add(&symptoms,
            json_sprintf("The acceptance length is %+.1f%% from a correct replay's, and no "
                         "single %s stands out.",
                         100 * (ratio - 1),
                         search->evidence->totals.positions
                             ? "draft position, interval or request"
                             : "interval or request (the report has no counts by position)"),
            "");
    }
    return symptoms;
}

json_t *symptoms_take(Symptoms *symptoms, bool with_causes) {
    json_t *sentences = json_array();
    for (size_t i = 0; i < json_array_size(symptoms->found); i++) {
        const json_t *pair = json_array_get(symptoms->found, i);
        const char *causes = with_causes ? json_string_value(json_array_get(pair, 1)) : "";
        notes_add(sentences, "%s%s%s", json_string_value(json_array_get(pair, 0)),
                  *causes ? " " : "", causes);
    }
    json_decref(symptoms->found);
    *symptoms = (Symptoms){0};
    return sentences;
}
