#include "analysis/report/categories.h"

#include "analysis/stats/metrics.h"

#include <math.h>

json_t *spec_bench_pools(void) {
    static const char *const conversation[] = {"writing", "roleplay",   "reasoning", "math",
                                               "coding",  "extraction", "stem",      "humanities"};
    json_t *pools = json_object();
    for (size_t i = 0; i < COUNT_OF(conversation); i++)
        json_put_text(pools, conversation[i], "MT-bench");
    return pools;
}

// `members` is an array of the categories' names.
static double sum_over(const json_t *categories, const json_t *members, const char *figure) {
    double sum = 0;
    for (size_t i = 0; i < json_array_size(members); i++) {
        const char *name = json_string_value(json_array_get(members, i));
        sum += json_real_or(json_object_get(categories, name), figure, NAN);
    }
    return sum;
}

static json_t *pooled_counts(const json_t *categories, const json_t *members) {
    static const char *const sums[] = {"num_traces",          "num_rounds",
                                       "num_drafts",          "num_draft_tokens",
                                       "num_accepted_tokens", "num_round_tokens"};
    json_t *figures = json_object();
    for (size_t i = 0; i < COUNT_OF(sums); i++) {
        double sum = sum_over(categories, members, sums[i]);
        if (isfinite(sum)) json_put_int(figures, sums[i], (int64_t)sum);
    }
    double drafts = json_real_or(figures, "num_drafts", NAN);
    double accepted = json_real_or(figures, "num_accepted_tokens", NAN);
    put_figure(figures, "acceptance_length", drafts > 0 ? 1 + accepted / drafts : 1);
    put_figure(figures, "acceptance_rate",
               accepted / json_real_or(figures, "num_draft_tokens", NAN));
    put_figure(figures, "tokens_per_round",
               json_real_or(figures, "num_round_tokens", NAN) /
                   json_real_or(figures, "num_rounds", NAN));
    return figures;
}

// A step serves many categories, so its time is not split: each request in it waited for all of it.
static Sample request_rates(const json_t *repeats, const json_t *members) {
    Sample rates = {0};
    for (size_t i = 0; i < json_array_size(repeats); i++) {
        const json_t *categories = json_array_get(repeats, i);
        sample_add(&rates, sum_over(categories, members, "num_round_tokens") /
                               sum_over(categories, members, "request_seconds"));
    }
    return rates;
}

static void put_speed(const Result *result, const json_t *members, json_t *figures) {
    Sample own = request_rates(result->categories, members);
    Sample plain = request_rates(result->plain_categories, members);
    put_estimate(figures, "request_tokens_per_s",
                 not_negative(mean_interval(own.values, own.count)));
    Estimate change = unpaired_change(plain.values, plain.count, own.values, own.count).estimate;
    if (result->categories == result->plain_categories) change.low = change.high = NAN;
    put_estimate(figures, "speedup", ratio_of_change(change));
    sample_free(&own);
    sample_free(&plain);
}

json_t *result_categories(const Result *result, const json_t *pools) {
    json_t *first = json_array_get(result->categories, 0), *groups = json_object(), *value;
    const char *name;
    json_object_foreach(first, name, value) {
        const char *pool = json_text_or(pools, name, name);
        if (!json_object_get(groups, pool)) json_object_set_new(groups, pool, json_array());
        json_array_append_new(json_object_get(groups, pool), json_string(name));
    }
    json_t *list = json_array(), *members;
    json_object_foreach(groups, name, members) {
        const char *only = json_string_value(json_array_get(members, 0));
        json_t *figures = json_array_size(members) > 1 ? pooled_counts(first, members)
                                                       : json_copy(json_object_get(first, only));
        json_put_text(figures, "category", name);
        put_speed(result, members, figures);
        json_array_append_new(list, figures);
    }
    json_decref(groups);
    return list;
}
