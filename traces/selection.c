#include "traces/selection.h"

#include "traces/format.h"

#include <string.h>

enum { MAX_CATEGORIES_SHOWN = 20 };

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
           (!filter->max_traces || selection->kept < (size_t)filter->max_traces);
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
    bool kept = passes(selection, trace);
    selection->kept += kept;
    return kept;
}

void selection_free(Selection *selection) {
    json_decref(selection->first_lines);
    json_decref(selection->categories);
}
