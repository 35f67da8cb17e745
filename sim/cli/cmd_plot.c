#include "analysis/figures/catalogue.h"
#include "analysis/figures/draw.h"
#include "analysis/figures/fonts.h"
#include "base/file.h"
#include "sim/cli/output.h"
#include "sim/cli/stores.h"

#include <string.h>

static const Flag flags[] = {
    {.name = "output", .letter = 'o', .value = "DIR", .help = "by default, figures/<store's name>"},
    {.name = "x",
     .value = "NAME",
     .help = "draw one figure, over this setting, figure or 'category'"},
    {.name = "y", .value = "NAME", .help = "draw one figure, of this field of 'report --json'"},
    {.name = "by", .value = "NAME", .repeatable = true, .help = "a series for each of its values"},
    WHERE_FLAG,
    {.name = "baseline",
     .value = "CONDITION",
     .repeatable = true,
     .help = "what the paired figures compare with, as in padding=padded"},
    {.name = "only", .value = "FIGURE", .repeatable = true, .help = "only the figure of this name"},
    {.name = "columns", .value = "1|2", .help = "the width; by default, as the figure needs"},
    {.name = "format", .value = "pdf|svg|png", .repeatable = true, .help = "by default, all three"},
    BUILD_FLAG,
};

// The values of a repeatable flag, each of which may be a list with commas.
static json_t *flag_list(const Arguments *arguments, const char *name) {
    json_t *list = json_array();
    Words words = flag_words(arguments, name);
    for (size_t i = 0; i < words.count; i++) {
        char *copy = string_copy(words.items[i]), *rest = NULL;
        for (char *word = strtok_r(copy, ", ", &rest); word; word = strtok_r(NULL, ", ", &rest))
            json_array_append_new(list, json_string_nocheck(word));
        free(copy);
    }
    return list;
}

static bool read_formats(const Arguments *arguments, Text *formats, Error *err) {
    json_t *list = flag_list(arguments, "format");
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(list); i++) {
        const char *name = name_at(list, i);
        ok = string_equals(name, "pdf") || string_equals(name, "svg") ||
             string_equals(name, "png") ||
             error_input(err, "--format takes pdf, svg or png, not '%.80s'", name);
        text_printf(formats, "%s%s", i ? " " : "", name);
    }
    if (formats->length == 0) text_append(formats, "pdf svg png");
    json_decref(list);
    return ok;
}

static bool check_series(const Results *results, const json_t *by, Error *err) {
    json_t *rows = results_rows(results);
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(by); i++)
        ok = string_equals(name_at(by, i), "category") ||
             field_check_name(name_at(by, i), rows, err);
    json_decref(rows);
    return ok || error_prefix(err, "--by");
}

static bool make_charts(const Arguments *arguments, const Results *results, const json_t *by,
                        Charts *charts, Error *err) {
    const char *x = flag_text(arguments, "x", NULL), *y = flag_text(arguments, "y", NULL);
    if (!check_series(results, by, err)) return false;
    if (x || y || name_index(by, "category") < json_array_size(by)) {
        if (flag_given(arguments, "baseline"))
            return error_input(err, "--baseline is for the paired figures; leave out --x and --y");
        return custom_chart(results, x, y, by, charts, err);
    }
    Filter baseline = {0};
    bool ok = flag_filter(arguments, "baseline", &baseline, err) &&
              acceptance_charts(results, charts, err) &&
              paired_charts(results, &baseline, charts, err) &&
              latency_charts(results, charts, err);
    filter_free(&baseline);
    return ok && (charts->count > 0 ||
                  error_input(err, "these runs fill no standard figure; choose --x and --y"));
}

static bool check_chosen(const Charts *charts, const json_t *only, Error *err) {
    for (size_t i = 0; i < json_array_size(only); i++) {
        Text names = {0};
        bool found = false;
        for (size_t j = 0; j < charts->count; j++) {
            found |= string_equals(charts->items[j].name, name_at(only, i));
            text_printf(&names, "%s%s", j ? ", " : "", charts->items[j].name);
        }
        if (!found) {
            error_set(err, ERROR_INPUT, "--only: these runs have no figure '%.80s', but have %s",
                      name_at(only, i), text_string(&names));
        }
        text_free(&names);
        if (!found) return false;
    }
    return true;
}

typedef struct {
    const json_t *by;
    Look look;
    const char *folder;
    size_t pages;
    Error drawing; // the first failure of gnuplot, after which data and scripts are still written
} PlotJob;

static bool plot_page(PlotJob *job, const Page *page, Error *err) {
    if (!folder_create(job->folder, err) || !page_save(page, job->look, job->folder, err))
        return false;
    job->pages++;
    if (job->drawing.kind != ERROR_NONE) return true;
    char *path = path_join(job->folder, page->name);
    if (page_draw(page, job->look, job->folder, &job->drawing)) {
        print_line("%s.%.3s", path, job->look.formats);
    } else {
        error_add_place(&job->drawing, "%s.gp", path);
    }
    free(path);
    return true;
}

static bool plot_charts(PlotJob *job, const Charts *charts, const json_t *only, Error *err) {
    bool ok = true;
    for (const Chart *chart = charts->items; ok && chart < charts->items + charts->count; chart++) {
        if (json_array_size(only) && name_index(only, chart->name) == json_array_size(only))
            continue;
        Pages pages;
        Error too_large = {0};
        if (!pages_lay_out(chart, job->by, &pages, &too_large))
            print_message("left out: %s", too_large.message);
        for (size_t i = 0; ok && i < pages.count; i++) ok = plot_page(job, &pages.items[i], err);
        pages_free(&pages);
    }
    if (!ok) return false;
    if (job->pages == 0) return error_input(err, "nothing was drawn");
    *err = job->drawing;
    return err->kind == ERROR_NONE;
}

static void print_summary(const PlotJob *job, const Results *results) {
    Text missing = {0};
    list_missing_glyphs(job->look.glyphs, &missing);
    if (missing.length) {
        print_message("warning: no installed font has '%s', so PDF and PNG show '?'; install one, "
                      "such as fonts-noto-cjk",
                      text_string(&missing));
    }
    text_free(&missing);
    print_warnings(results);
    print_message("drew %zu figure%s as %s, with data (.csv) and script (.gp), in %s", job->pages,
                  job->pages == 1 ? "" : "s", job->look.formats, job->folder);
}

static Status plot(const Arguments *arguments, Error *err) {
    Results results = {0}, distinct = {0};
    Charts charts = {0};
    Text formats = {0};
    json_t *by = flag_list(arguments, "by"), *only = flag_list(arguments, "only");
    char *folder = flag_output_folder(arguments, "figures");
    PlotJob job = {.by = by, .folder = folder, .look.glyphs = json_object()};
    bool ok = flag_int(arguments, "columns", 1, 2, &job.look.columns, err) &&
              read_formats(arguments, &formats, err) && load_operands(arguments, &results, err);
    job.look.formats = text_string(&formats);
    for (size_t i = 0; i < results.count; i++) view_add(&distinct, &results.items[i]);
    view_drop_duplicates(&distinct);
    ok = ok && make_charts(arguments, &distinct, by, &charts, err) &&
         check_chosen(&charts, only, err) && plot_charts(&job, &charts, only, err);
    if (ok) print_summary(&job, &distinct);
    free(folder);
    json_decref(by);
    json_decref(only);
    json_decref(job.look.glyphs);
    text_free(&formats);
    charts_free(&charts);
    view_free(&distinct);
    results_free(&results);
    return status_of(ok, err);
}

const Command plot_command = {
    .name = "plot",
    .summary = "draw the stored runs, as PDF, SVG and PNG",
    .operands = "STORE...",
    .min_operands = 1,
    .max_operands = ANY_NUMBER,
    WITH_FLAGS(flags),
    .details = "With no flag, it draws every figure that the swept settings allow, and prints\n"
               "their names. Each figure's data and gnuplot script lie beside it.\n",
    .run = plot};
