#include "traces/selection.h"

#include "base/random.h"
#include "traces/format.h"

#include <string.h>

enum { MAX_CATEGORIES_SHOWN = 20 };

typedef struct Entrant {
    size_t index;
    uint64_t category, lot; // the lot follows from seed and id, not from the order of the file
    double turn;            // when it is drawn, from 0 to 1
} Entrant;

// The length of the first name in a list. Of several '+' signs only the last joins, so that a
// category may be called "c++".
static size_t first_name_length(const char *list) {
    size_t length = strcspn(list, "+");
    length += strspn(list + length, "+");
    return list[length] ? length - 1 : length;
}

static const char *after_first_name(const char *list) {
    list += first_name_length(list);
    return *list ? list + 1 : list;
}

static bool is_listed(const char *list, const char *name) {
    for (; *list; list = after_first_name(list)) {
        if (first_name_length(list) == strlen(name) && string_starts_with(list, name)) return true;
    }
    return false;
}

static bool has_categories(const TraceFilter *filter) {
    return filter->categories && *filter->categories;
}

static bool passes(const Selection *selection, const Trace *trace) {
    const TraceFilter *filter = selection->filter;
    return (!has_categories(filter) || is_listed(filter->categories, trace->category)) &&
           trace->length >= filter->min_tokens &&
           (!filter->max_tokens || trace->length <= filter->max_tokens) &&
           (!filter->max_traces || filter->sample_traces ||
            selection->kept < (size_t)filter->max_traces);
}

bool selection_note(Selection *selection, const Trace *trace, Error *err) {
    if (!trace->id) return error_input(err, "id is missing (`specsim import` adds ids)");
    if (!trace_check_names(trace, err)) return false;
    int64_t first_line = json_int_or(selection->first_lines, trace->id, 0);
    if (first_line) {
        return error_input(err, "the id \"%.200s\" was already used on line %lld", trace->id,
                           (long long)first_line);
    }
    json_put_int(selection->first_lines, trace->id, (int64_t)trace->line);
    if (*trace->category) json_object_set(selection->categories, trace->category, json_null());
    return true;
}

static bool unknown_category(const Selection *selection, const char *list, Error *err) {
    Text known = {0};
    int shown = 0;
    for (void *at = json_object_iter(selection->categories); at && shown <= MAX_CATEGORIES_SHOWN;
         at = json_object_iter_next(selection->categories, at), shown++) {
        text_printf(&known, "%s%.60s", shown ? ", " : "",
                    shown < MAX_CATEGORIES_SHOWN ? json_object_iter_key(at) : "...");
    }
    error_set(err, ERROR_INPUT, "no trace has the category \"%.*s\"; the file has %s",
              (int)first_name_length(list), list, shown ? known.data : "no categories");
    text_free(&known);
    return false;
}

// A mistyped category would otherwise shrink the workload in silence.
bool selection_check(const Selection *selection, Error *err) {
    size_t total = json_object_size(selection->first_lines);
    if (total == 0) return error_input(err, "the file has no traces");
    const char *list = has_categories(selection->filter) ? selection->filter->categories : "";
    for (; *list; list = after_first_name(list)) {
        char *name = string_format("%.*s", (int)first_name_length(list), list);
        bool known = json_object_get(selection->categories, name);
        free(name);
        if (!known) return unknown_category(selection, list, err);
    }
    if (selection->kept > 0) return true;
    return error_input(err, "none of its %zu traces passes categories, min_tokens and max_tokens",
                       total);
}

Selection selection_start(const TraceFilter *filter) {
    static const TraceFilter everything = {0};
    return (Selection){.filter = filter ? filter : &everything,
                       .first_lines = json_object(),
                       .categories = json_object()};
}

bool selection_keeps(Selection *selection, const Trace *trace) {
    if (!passes(selection, trace)) return false;
    size_t index = selection->kept++;
    if (!selection->filter->sample_traces) return true;
    selection->entrants =
        grow(selection->entrants, &selection->capacity, index + 1, sizeof(Entrant));
    selection->entrants[index] =
        (Entrant){.index = index,
                  .category = hash_bytes(trace->category, strlen(trace->category)),
                  .lot = random_key(selection->filter->sample_seed,
                                    hash_bytes(trace->id, strlen(trace->id)))};
    return true;
}

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

static int by_category(const void *left, const void *right) {
    const Entrant *a = left, *b = right;
    return a->category != b->category ? ORDER(a->category, b->category) : ORDER(a->lot, b->lot);
}

static int by_turn(const void *left, const void *right) {
    const Entrant *a = left, *b = right;
    return a->turn != b->turn ? ORDER(a->turn, b->turn) : ORDER(a->lot, b->lot);
}

// One of each category first, then each in proportion to its size, so that a pooled figure
// estimates the whole file's. A larger sample contains a smaller one.
bool *selection_draw(const Selection *selection) {
    const TraceFilter *filter = selection->filter;
    size_t count = selection->kept, wanted = filter->sample_traces;
    if (filter->max_traces) wanted = min_int(filter->sample_traces, filter->max_traces);
    Entrant *all = duplicate(selection->entrants, count * sizeof *all);
    qsort(all, count, sizeof *all, by_category);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && all[end].category == all[first].category) end++;
        for (size_t i = first + 1; i < end; i++)
            all[i].turn = ((double)(i - first) + 0.5) / (double)(end - first);
    }
    qsort(all, count, sizeof *all, by_turn);
    bool *drawn = NEW(bool, count);
    for (size_t i = 0; i < count && i < wanted; i++) drawn[all[i].index] = true;
    free(all);
    return drawn;
}

void selection_free(Selection *selection) {
    free(selection->entrants);
    json_decref(selection->first_lines);
    json_decref(selection->categories);
}
