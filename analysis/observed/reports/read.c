#include "analysis/observed/reports/read.h"

#include "analysis/observed/reports/printed.h"
#include "analysis/observed/reports/stated.h"
#include "base/file.h"

#include <math.h>

// What the last digit of a printed mean is worth.
#define MEAN_UNIT 0.01

typedef struct {
    Observed *observed;
    Printed *printed;
    Scrapes *scrapes;
    bool has_counts, requests_in_json;
    size_t bare_record; // the last that had no counts so far, from 1
} ReportParser;

static bool read_store(Observed *observed, const char *path, const Filter *where, Error *err) {
    Results results = {0};
    Record record = {0};
    bool ok = results_load(&results, path, (BuildChoice){0}, err) &&
              (!where || !where->count || results_filter(&results, where, err));
    if (ok && results.count != 1) {
        ok = error_input(err, "%s: %zu runs, where one is needed; choose it with --where", path,
                         results.count);
    }
    ok = ok && run_read(&results.items[0].run, &record, err) &&
         (observed_add_run(observed, &record, err) || error_prefix(err, "%s", path));
    record_free(&record);
    results_free(&results);
    return ok;
}

static bool add_entry(void *context, const Entry *entry, bool *had_counts, Error *err) {
    ReportParser *parser = context;
    Observed *observed = parser->observed;
    size_t requests = observed->count;
    bool ok = stated_add_entry(&observed->stated, entry, err) &&
              (!entry->text || scrapes_add_line(parser->scrapes, entry->text, had_counts, err)) &&
              (*had_counts || printed_add_entry(parser->printed, entry, had_counts, err));
    parser->has_counts |= *had_counts;
    parser->requests_in_json |= entry->fields && observed->count > requests;
    bool known_bare = parser->bare_record == entry->record + 1;
    if (entry->fields && !entry->streamed && *had_counts == known_bare) {
        observed->without_counts += *had_counts ? -1 : 1;
        parser->bare_record = *had_counts ? 0 : entry->record + 1;
    }
    return ok;
}

// Counts the rounds that the report leaves to the draft length.
static bool settle(Sums *sums, int draft_length, Error *err) {
    Totals *totals = &sums->totals;
    double per_round = draft_length;
    if (!per_round && totals->drafts > 0) {
        per_round = ceil((totals->draft_tokens - sums->loose_draft_tokens) / totals->drafts);
    }
    if (sums->loose_draft_tokens && per_round < 1) {
        return error_input(err,
                           "%s: the rounds follow only from the draft length; give it with "
                           "--set draft_length=K",
                           sums->format);
    }
    double more = sums->loose_draft_tokens / fmax(per_round, 1);
    totals->drafts += sums->as_means ? more : round(more);
    if (sums->with_bonus) totals->accepted = fmax(totals->accepted - totals->drafts, 0);
    for (size_t i = 0; i < sums->intervals.count; i++) {
        Interval *interval = &sums->intervals.items[i];
        interval->drafts += interval->loose_draft_tokens / fmax(per_round, 1);
        if (sums->with_bonus) interval->accepted = fmax(interval->accepted - interval->drafts, 0);
    }
    if (sums->as_means && totals->drafts > 0) {
        *totals = (Totals){.length = totals_length(totals), .length_unit = MEAN_UNIT};
    }
    return true;
}

static void forget_requests(Observed *observed) {
    Observed kept = {.stated = observed->stated, .note = observed->note};
    observed->note = (Text){0};
    observed_free(observed);
    *observed = kept;
}

// The totals come from the most exact of a file's formats, and the intervals from the most
// detailed.
static bool choose_sums(ReportParser *parser, Sums *scraped, int draft_length, Error *err) {
    Observed *observed = parser->observed;
    Sums *exact = scraped->format ? scraped : NULL, *detailed = scraped, *sums = NULL;
    for (size_t row = 0; (sums = printed_sums(parser->printed, row)); row++) {
        if (!sums->format) continue;
        if (!exact || (!exact->totals.positions && sums->totals.positions)) exact = sums;
        if (sums->intervals.count > detailed->intervals.count) detailed = sums;
    }
    // Requests in a server's log have the server's own ids.
    if (!exact || parser->requests_in_json) return true;
    forget_requests(observed);
    if (observed->stated.draft_length) draft_length = observed->stated.draft_length;
    if (!settle(exact, draft_length, err)) return false;
    if (detailed != exact && !settle(detailed, draft_length, &(Error){0})) detailed = exact;
    observed->format = exact->format;
    observed->totals = exact->totals;
    observed->intervals = intervals_copy(&detailed->intervals);
    if (!observed->stated.engine) observed->stated.engine = exact->engine;
    if (exact != scraped) text_clear(&observed->note);
    return true;
}

static ReportParser parser_new(Observed *observed, ReportOptions options) {
    return (ReportParser){.observed = observed,
                          .printed = printed_new(observed),
                          .scrapes = scrapes_new(options.scrapes)};
}

static bool parser_finish(ReportParser *parser, ReportOptions options, Error *err) {
    Observed *observed = parser->observed;
    const char *excuse = printed_excuse(parser->printed);
    Sums scraped = {0};
    bool ok = printed_finish(parser->printed, err) &&
              scrapes_finish(parser->scrapes, &scraped, &observed->note, err) &&
              choose_sums(parser, &scraped, options.draft_length, err) &&
              (observed->format || !excuse || error_input(err, "%s", excuse)) &&
              observed_finish(observed, options.draft_length, err);
    intervals_free(&scraped.intervals);
    return ok;
}

static void parser_free(ReportParser *parser) {
    scrapes_free(parser->scrapes);
    printed_free(parser->printed);
}

bool observed_read(Observed *observed, const char *path, ReportOptions options, Error *err) {
    if (folder_exists(path) || string_ends_with(path, ".h5")) {
        return read_store(observed, path, options.where, err) &&
               (observed_finish(observed, options.draft_length, err) ||
                error_prefix(err, "%s", path));
    }
    if (options.where && options.where->count)
        return error_input(err, "%s: --where needs a store", path);
    ReportParser parser = parser_new(observed, options);
    bool ok = entries_visit(path, add_entry, &parser, err) &&
              (parser_finish(&parser, options, err) || error_prefix(err, "%s", path));
    parser_free(&parser);
    return ok;
}

static bool add_trace(ReportParser *parser, const Trace *trace, Error *err) {
    json_t *record = json_pack("{s:s}", "id", trace->id), *rounds = json_array();
    for (int i = 0; i < trace->round_count; i++) {
        json_array_append_new(rounds, json_integer(trace->accepted_per_round[i]));
    }
    if (trace->round_count) json_object_set(record, "accepted_per_round", rounds);
    json_object_update(record, trace->engine_report);
    bool ok = entries_visit_record(record, trace->line, add_entry, parser, err);
    json_decref(rounds);
    json_decref(record);
    return ok;
}

bool observed_of_traces(Observed *observed, const TraceSet *traces, ReportOptions options,
                        Error *err) {
    ReportParser parser = parser_new(observed, options);
    char *scrapes = string_format("%s.metrics", traces->path);
    const char *path = traces->path;
    bool ok = true;
    for (const Trace *trace = traces->items; ok && trace < traces->items + traces->count; trace++) {
        ok = add_trace(&parser, trace, err) || error_prefix(err, "%s:%zu", path, trace->line);
    }
    if (ok && !parser.has_counts) {
        ok = file_exists(scrapes) ? entries_visit(path = scrapes, add_entry, &parser, err)
                                  : error_input(err,
                                                "%s: no trace has accepted_per_round or other "
                                                "counts of the engine's, and there is no %s",
                                                path, path_name(scrapes));
    }
    ok = ok && (parser_finish(&parser, options, err) || error_prefix(err, "%s", path));
    free(scrapes);
    parser_free(&parser);
    return ok;
}
