#include "analysis/figures/catalogue.h"
#include "analysis/figures/data.h"
#include "analysis/figures/draw.h"
#include "analysis/figures/fonts.h"
#include "analysis/figures/notes.h"
#include "base/file.h"
#include "sim/cli/look_flags.h"
#include "sim/cli/output.h"
#include "sim/cli/stores.h"

static const Flag flags[] = {
    {.name = "output", .letter = 'o', .value = "DIR", .help = "by default, figures/<store's name>"},
    {.name = "x",
     .value = "NAME",
     .help = "draw one figure, over this setting, figure or 'category'"},
    {.name = "y",
     .value = "NAME",
     .repeatable = true,
     .help = "draw one figure, of these fields of 'report --json'"},
    {.name = "by", .value = "NAME", .repeatable = true, .help = "a series for each of its values"},
    WHERE_FLAG,
    {.name = "baseline",
     .value = "CONDITION",
     .repeatable = true,
     .help = "what the paired figures compare with, as in padding=padded"},
    {.name = "only", .value = "FIGURE", .repeatable = true, .help = "only the figure of this name"},
    LOOK_FLAGS,
    {.name = "no-guides", .help = "leave out the dotted models and the reference levels"},
    NAME_FLAG,
    {.name = "format", .value = "pdf|svg|png", .repeatable = true, .help = "by default, all three"},
    BUILD_FLAG,
};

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
    const char *x = flag_text(arguments, "x", NULL);
    if (!check_series(results, by, err)) return false;
    if (x || flag_given(arguments, "y") || name_index(by, "category") < json_array_size(by)) {
        if (flag_given(arguments, "baseline"))
            return error_input(err, "--baseline is for the paired figures; leave out --x and --y");
        json_t *ys = flag_list(arguments, "y");
        bool ok = custom_chart(results, x, ys, by, charts, err);
        json_decref(ys);
        return ok;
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
    const Arguments *arguments;
    const json_t *by;
    Look look;
    const char *folder;
    size_t pages, with_few_traces;
    Error drawing; // the first failure of gnuplot, after which data and scripts are still written
} PlotJob;

static bool save_page(const PlotJob *job, const Page *page, const char *path, Error *err) {
    char *data = string_format("%s.csv", path);
    bool ok = check_replaceable(job->arguments, data, DATA_START, err) &&
              folder_create(job->folder, err) && page_save(page, job->look, job->folder, err);
    free(data);
    return ok;
}

static void draw_page(PlotJob *job, const Page *page, const char *path) {
    Text remarks = {0};
    if (page_draw(page, job->look, job->folder, &remarks, &job->drawing)) {
        print_messages(&remarks);
        print_line("%s.%.3s", path, job->look.formats);
    } else {
        error_add_place(&job->drawing, "%s.gp", path);
    }
    text_free(&remarks);
}

static bool plot_page(PlotJob *job, const Page *page, Error *err) {
    char *path = path_join(job->folder, page->name);
    bool ok = save_page(job, page, path, err);
    job->pages++;
    job->with_few_traces += page_has_few_traces(page);
    if (ok && job->drawing.kind == ERROR_NONE) draw_page(job, page, path);
    free(path);
    return ok;
}

static bool plot_charts(PlotJob *job, Charts *charts, const json_t *only, Error *err) {
    bool ok = true;
    for (Chart *chart = charts->items; ok && chart < charts->items + charts->count; chart++) {
        if (json_array_size(only) && name_index(only, chart->name) == json_array_size(only))
            continue;
        if (flag_given(job->arguments, "no-guides")) chart_drop_guides(chart);
        Pages pages;
        Error too_large = {0};
        if (!pages_lay_out(chart, job->by, job->look.names, &pages, &too_large))
            print_message("left out: %s", too_large.message);
        for (size_t i = 0; ok && i < pages.count; i++) ok = plot_page(job, &pages.items[i], err);
        if (ok && pages.count) pages_remove(chart, pages.count, job->folder);
        pages_free(&pages);
    }
    if (!ok) return false;
    if (job->pages == 0) return error_input(err, "nothing was drawn");
    *err = job->drawing;
    return err->kind == ERROR_NONE;
}

static void print_summary(const PlotJob *job, const Results *results) {
    Text missing = {0};
    glyphs_list_missing(job->look.glyphs, &missing);
    if (missing.length) {
        print_message("warning: no installed font has '%s', so PDF and PNG show '?'; install one, "
                      "such as fonts-noto-cjk",
                      text_string(&missing));
    }
    text_free(&missing);
    if (!font_is_installed(job->look.font))
        print_message("warning: the font %s is not installed, so PDF and PNG have another",
                      job->look.font);
    if (job->with_few_traces) {
        print_message("warning: with fewer than %d traces, intervals are too narrow, in %zu of "
                      "the figures",
                      TRACES_FOR_AN_INTERVAL, job->with_few_traces);
    }
    print_unused_names(job->look.names);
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
    Names names = {0};
    PlotJob job = {.arguments = arguments,
                   .by = by,
                   .folder = folder,
                   .look = {.names = &names, .glyphs = json_object()}};
    bool ok = flag_look(arguments, &job.look, err) && flag_names(arguments, &names, err) &&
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
    names_free(&names);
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
