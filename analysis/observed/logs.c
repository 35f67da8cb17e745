// Acceptance counts in what vLLM and SGLang print.
#include "analysis/observed/prometheus.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

// A printed number, with the value of its last digit.
typedef struct {
    double value, unit;
} Printed;

// The closing lines of `vllm bench serve`, or of vLLM's offline example.
typedef struct {
    Totals totals;
    double shares[MAX_OBSERVED_DRAFTS], unit;
    int positions;
    bool has_drafts, has_accepted;
} Summary;

struct LogParser {
    Scrape scrape;
    Summary summary;
    Totals intervals;        // vLLM's periodic lines, summed
    Printed sglang_length;   // of its benchmark
    double weighted, weight; // its periodic lines: the lengths, by running requests
    double sglang_unit;
    bool has_intervals, has_sglang_gauge;
};

// Reads plain decimal digits, and moves `text` past them.
static bool read_printed(const char **text, Printed *number) {
    const char *start = *text + strspn(*text, " \t");
    if (!isdigit((unsigned char)*start)) return false;
    size_t whole = strspn(start, "0123456789");
    size_t decimals = start[whole] == '.' ? strspn(start + whole + 1, "0123456789") : 0;
    *number = (Printed){strtod(start, NULL), pow(10, -(double)decimals)};
    *text = start + whole + (decimals ? decimals + 1 : 0);
    return number->value <= MAX_OBSERVED_COUNT;
}

// What follows the first `label` in the line, or NULL.
static const char *after(const char *line, const char *label) {
    const char *found = strstr(line, label);
    return found ? found + strlen(label) : NULL;
}

static bool number_after(const char *line, const char *label, Printed *number) {
    const char *text = after(line, label);
    return text && read_printed(&text, number);
}

static bool add_interval(LogParser *parser, const char *line, Error *err) {
    Printed accepted, drafted, share = {0};
    const char *text = after(line, "Per-position acceptance rate:");
    if (!text || !number_after(line, "Accepted:", &accepted) ||
        !number_after(line, "Drafted:", &drafted)) {
        return error_input(err, "a SpecDecoding line without its Accepted, Drafted or Per-position "
                                "figures; was it cut or wrapped?");
    }
    double shares[MAX_OBSERVED_DRAFTS], sum = 0;
    int count = 0;
    for (; read_printed(&text, &share); text += *text == ',') {
        if (count == MAX_OBSERVED_DRAFTS || share.value > 1) {
            return error_input(err, "expected at most %d rates from 0 to 1", MAX_OBSERVED_DRAFTS);
        }
        sum += shares[count++] = share.value;
    }
    Totals *totals = &parser->intervals;
    if (!count) return drafted.value == 0 || error_input(err, "the rates are not numbers");
    if (totals->positions && totals->positions != count) {
        return error_input(err, "%d positions, after lines with %d; keep the lines of one run",
                           count, totals->positions);
    }
    // The line omits the rounds. They follow exactly where each had the full draft length.
    double drafts = drafted.value / count;
    bool full = drafts == floor(drafts) &&
                fabs(sum * drafts - accepted.value) <= count * share.unit * drafts;
    if (!full && sum > 0) drafts = round(accepted.value / sum);
    totals->drafts += drafts;
    totals->draft_tokens += drafted.value;
    totals->accepted += accepted.value;
    totals_add_shares(totals, shares, count, drafts, share.unit);
    parser->has_intervals = true;
    return true;
}

static bool add_position(Summary *summary, const char *text, double scale, Error *err) {
    Printed index, share;
    if (!text || !read_printed(&text, &index) || *text++ != ':' || !read_printed(&text, &share)) {
        return true;
    }
    if (index.value != summary->positions || summary->positions == MAX_OBSERVED_DRAFTS) {
        return error_input(err, "expected position %d, of at most %d", summary->positions,
                           MAX_OBSERVED_DRAFTS);
    }
    summary->shares[summary->positions++] = share.value * scale;
    summary->unit = share.unit * scale;
    return true;
}

static bool add_summary_line(Summary *summary, const char *line, Error *err) {
    Printed number;
    if (number_after(line, "Drafts:", &number) || number_after(line, "num_drafts:", &number)) {
        if (summary->has_drafts) {
            return error_input(err, "a second benchmark result; keep that of one run");
        }
        summary->has_drafts = true;
        summary->totals.drafts = number.value;
    } else if (number_after(line, "Draft tokens:", &number) ||
               number_after(line, "num_draft_tokens:", &number)) {
        summary->totals.draft_tokens = number.value;
    } else if (number_after(line, "Accepted tokens:", &number) ||
               number_after(line, "num_accepted_tokens:", &number)) {
        summary->has_accepted = true;
        summary->totals.accepted = number.value;
    }
    return !summary->has_drafts ||
           (add_position(summary, after(line, "Position "), 0.01, err) &&
            add_position(summary, after(line, "acceptance at token "), 1, err));
}

static void add_sglang_line(LogParser *parser, const char *line) {
    Printed length, requests;
    if (number_after(line, "Accept length:", &length)) parser->sglang_length = length;
    if (number_after(line, "accept len:", &length) &&
        number_after(line, "#running-req:", &requests)) {
        parser->weighted += length.value * requests.value;
        parser->weight += requests.value;
        parser->sglang_unit = length.unit;
    }
    parser->has_sglang_gauge |= string_starts_with(line, "sglang:spec_accept_length");
}

LogParser *log_parser_new(void) {
    return NEW(LogParser, 1);
}

bool log_parser_add(LogParser *parser, const char *line, Error *err) {
    if (strstr(line, "SpecDecoding metrics:")) return add_interval(parser, line, err);
    add_sglang_line(parser, line);
    return scrape_add_line(&parser->scrape, line, err) &&
           add_summary_line(&parser->summary, line, err);
}

bool log_parser_finish(const LogParser *parser, Observed *observed, Error *err) {
    const Summary *summary = &parser->summary;
    Totals *totals = &observed->totals;
    if (parser->scrape.series) {
        observed->format = "vLLM's Prometheus counters";
        return scrape_totals(&parser->scrape, totals, err);
    }
    if (summary->has_drafts && summary->has_accepted) {
        observed->format = "vLLM's benchmark output";
        *totals = summary->totals;
        totals_add_shares(totals, summary->shares, summary->positions, totals->drafts,
                          summary->unit);
    } else if (parser->has_intervals) {
        observed->format = "vLLM's log lines";
        *totals = parser->intervals;
    } else if (parser->sglang_length.value > 0) {
        observed->format = "SGLang's benchmark output";
        *totals = (Totals){.length = parser->sglang_length.value,
                           .length_unit = parser->sglang_length.unit};
    } else if (parser->weight > 0) {
        observed->format = "SGLang's log lines";
        *totals = (Totals){.length = parser->weighted / parser->weight,
                           .length_unit = parser->sglang_unit};
    } else if (parser->has_sglang_gauge) {
        return error_input(err, "sglang:spec_accept_length covers only the last log interval; give "
                                "the responses' meta_info, or the log");
    }
    return true;
}

void log_parser_free(LogParser *parser) {
    scrape_free(&parser->scrape);
    free(parser);
}
