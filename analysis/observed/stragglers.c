#include "analysis/observed/stragglers.h"

#include <math.h>
#include <string.h>

// Shares of what is expected, and of what the others reach.
#define STARK_LOSS 0.5
#define CLEAR_LOSS 0.75
#define NEXT_TO_NOTHING 0.05
#define HEALTHY 0.85
#define MIN_ERRORS 4.5 // standard errors; high, as there may be thousands to choose from
// No text is so hard that this many rounds accept next to nothing.
#define MIN_DEAD_ROUNDS 50.0
enum { MAX_NAMED = 32, MAX_ENGINES_DESCRIBED = 8 };

// An engine, an interval or a request.
typedef struct {
    const char *name;
    double drafts, accepted;
    double expected, variance; // of `accepted`, from a correct drafter
    bool low;
} Member;

typedef struct {
    Member *members;
    size_t count;
    Member low, rest; // sums
    size_t low_count;
} Crowd;

static void member_add(Member *sum, const Member *part) {
    sum->drafts += part->drafts;
    sum->accepted += part->accepted;
    sum->expected += part->expected;
    sum->variance += part->variance;
}

static double share_reached(const Member *member) {
    return member->expected > 0 ? member->accepted / member->expected : 1;
}

static bool falls_short(const Member *member, double level, const Norm *norm) {
    double share = share_reached(member) / level;
    if (share < NEXT_TO_NOTHING && member->drafts >= MIN_DEAD_ROUNDS &&
        member->expected * level >= MIN_DEAD_ROUNDS / 2) {
        return true;
    }
    return share < (norm->consistent ? STARK_LOSS : CLEAR_LOSS) &&
           member->expected * level - member->accepted > MIN_ERRORS * sqrt(member->variance);
}

// False unless some are low, and are so against the rest too: a loss of all is not theirs.
static bool part_crowd(Crowd *crowd, const Norm *norm) {
    double level = 0;
    for (const Member *member = crowd->members; member < crowd->members + crowd->count; member++) {
        if (member->expected >= MIN_DEAD_ROUNDS / 2)
            level = fmax(level, fmin(share_reached(member), 1));
    }
    for (Member *member = crowd->members; level > 0 && member < crowd->members + crowd->count;
         member++) {
        member->low = falls_short(member, level, norm);
        member_add(member->low ? &crowd->low : &crowd->rest, member);
        crowd->low_count += member->low;
    }
    double others = share_reached(&crowd->rest);
    return crowd->low_count && others > STARK_LOSS &&
           (others >= HEALTHY ? falls_short(&crowd->low, fmin(others, 1), norm)
                              : share_reached(&crowd->low) < NEXT_TO_NOTHING);
}

// With `numbered`, neighbours are named as one stretch.
static void append_names(const Crowd *crowd, bool numbered, Text *out) {
    size_t named = 0, stretches = 0;
    for (size_t first = 0; first < crowd->count && stretches < MAX_NAMED; first++) {
        if (!crowd->members[first].low) continue;
        size_t last = first;
        while (numbered && last + 1 < crowd->count && crowd->members[last + 1].low) last++;
        text_append(out, stretches++ ? ", " : "");
        if (!numbered) {
            text_append(out, crowd->members[first].name);
        } else if (last == first) {
            text_printf(out, "interval %zu (%s)", first + 1, crowd->members[first].name);
        } else {
            text_printf(out, "intervals %zu (%s) to %zu (%s)", first + 1,
                        crowd->members[first].name, last + 1, crowd->members[last].name);
        }
        named += last - first + 1;
        first = last;
    }
    if (named < crowd->low_count) text_printf(out, " and %zu more", crowd->low_count - named);
}

static void describe(const Crowd *crowd, const char *lead, const char *noun, bool in_time,
                     json_t *sentences) {
    size_t others = crowd->count - crowd->low_count, first_low = 0;
    while (!crowd->members[first_low].low) first_low++;
    Text text = {0};
    text_printf(&text, "%s%zu %s%s %s (acceptance length %.2f), %s %zu accept%s ", lead, others,
                noun, others == 1 ? " is" : "s are",
                share_reached(&crowd->rest) >= HEALTHY ? "healthy" : "working",
                1 + crowd->rest.accepted / crowd->rest.drafts,
                in_time && first_low == others ? "then" : "and", crowd->low_count,
                crowd->low_count == 1 ? "s" : "");
    if (crowd->low.accepted > 0) {
        text_printf(&text, "%s (%.2f): ",
                    share_reached(&crowd->low) < NEXT_TO_NOTHING ? "almost nothing" : "far less",
                    1 + crowd->low.accepted / crowd->low.drafts);
    } else {
        text_append(&text, "nothing: ");
    }
    append_names(crowd, in_time, &text);
    notes_add(sentences, "%s.", text.data);
    text_free(&text);
}

// Its text is unknown, so it varies as a sample of whole requests does.
static Member member_of_workload(const char *name, double drafts, double accepted,
                                 const Norm *norm) {
    const Histogram *all = &norm->correct_totals->by_convention[LAST_CUT];
    return (Member){name,
                    drafts,
                    accepted,
                    drafts * norm->rate,
                    drafts * histogram_variance(all) * norm->correct_totals->design_effect,
                    false};
}

static int by_source(const void *left, const void *right) {
    const Interval *a = *(const Interval *const *)left, *b = *(const Interval *const *)right;
    int order = strcmp(a->source, b->source);
    return order ? order : (a > b) - (a < b);
}

// Those with rounds, engine by engine. The list ends with NULL.
static const Interval **sort_intervals(const Intervals *intervals) {
    const Interval **sorted = NEW(const Interval *, intervals->count + 1);
    size_t count = 0;
    for (size_t i = 0; i < intervals->count; i++) {
        if (intervals->items[i].drafts > 0) sorted[count++] = &intervals->items[i];
    }
    qsort(sorted, count, sizeof(const Interval *), by_source);
    return sorted;
}

json_t *straggling_engines(const Intervals *intervals, const Norm *norm) {
    const Interval **sorted = sort_intervals(intervals);
    Crowd crowd = {.members = NEW(Member, intervals->count + 1)};
    for (const Interval **item = sorted; *item; item++) {
        const char *source = (*item)->source;
        if (item == sorted || source != item[-1]->source) {
            crowd.members[crowd.count++].name = *source ? source : "the one with no label";
        }
        Member own = member_of_workload(source, (*item)->drafts, (*item)->accepted, norm);
        member_add(&crowd.members[crowd.count - 1], &own);
    }
    json_t *sentences = json_array();
    if (part_crowd(&crowd, norm)) describe(&crowd, "By engine: ", "engine", false, sentences);
    free(crowd.members);
    free(sorted);
    return sentences;
}

json_t *straggling_intervals(const Intervals *intervals, const Norm *norm) {
    const Interval **sorted = sort_intervals(intervals);
    Member *members = NEW(Member, intervals->count + 1);
    json_t *sentences = json_array();
    for (const Interval **item = sorted;
         *item && json_array_size(sentences) < MAX_ENGINES_DESCRIBED;) {
        const char *source = (*item)->source;
        Crowd crowd = {.members = members};
        for (; *item && (*item)->source == source; item++) {
            members[crowd.count++] =
                member_of_workload((*item)->name, (*item)->drafts, (*item)->accepted, norm);
        }
        if (!part_crowd(&crowd, norm)) continue;
        bool named = *source && json_object_size(intervals->sources) > 1;
        char *lead = string_format("Over time%s%s: ", named ? ", on " : "", named ? source : "");
        describe(&crowd, lead, "interval", true, sentences);
        free(lead);
    }
    free(members);
    free(sorted);
    return sentences;
}

json_t *straggling_requests(const Evidence *evidence, const Norm *norm) {
    Crowd crowd = {.members = NEW(Member, evidence->traces + 1)};
    for (size_t trace = 0; trace < evidence->traces; trace++) {
        const Histogram *seen = &evidence->histograms[trace];
        Histogram own = round_map_histogram(norm->correct, trace);
        double drafts = histogram_rounds(seen), rate = histogram_length(&own) - 1;
        if (!evidence->included[trace] || drafts == 0) continue;
        double yield =
            evidence->rounds_only ? round_map_tokens(norm->correct, trace) : histogram_yield(seen);
        // Rounds on one text are alike, and a few may all have accepted as many.
        double variance = fmax(histogram_variance(&own), rate);
        crowd.members[crowd.count++] =
            (Member){json_string_value(json_array_get(evidence->ids, trace)),
                     drafts,
                     fmax(yield - drafts, 0),
                     drafts * rate,
                     drafts * variance,
                     false};
    }
    json_t *sentences = json_array();
    if (part_crowd(&crowd, norm)) describe(&crowd, "By request: ", "request", false, sentences);
    free(crowd.members);
    return sentences;
}
