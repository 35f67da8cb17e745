#include "analysis/observed/diagnosis.h"

#include <math.h>

static const struct {
    const char *key, *phrase;
} standings[] = {
    [STANDING_FITS] = {"fits", "fits"},
    [STANDING_BEATEN] = {"beaten", "another fits better"},
    [STANDING_MISFIT] = {"misfit", "does not fit"},
    [STANDING_NO_EFFECT] = {"no_effect", "no effect here"},
};

static const struct {
    const char *phrase, *distance;
} details[] = {
    [DETAIL_MEAN] = {"the mean alone", "chi-square"},
    [DETAIL_POSITIONS] = {"totals by position", "chi-square"},
    [DETAIL_REQUESTS] = {"counts by request", "counts differ"},
    [DETAIL_ROUNDS] = {"counts by round", "rounds differ"},
};

static void append_fitting_faults(const Diagnosis *diagnosis, Text *out) {
    const char *before = "";
    for (size_t i = 0; i < diagnosis->count; i++) {
        const Candidate *candidate = &diagnosis->ranking[i];
        if (candidate->standing != STANDING_FITS || candidate == diagnosis->correct) continue;
        text_printf(out, "%s%s (%+.1f%%%s)", before, candidate->hypothesis->name,
                    100 * candidate->cost,
                    is_approximate(candidate->hypothesis) ? ", approximate" : "");
        before = ", ";
    }
}

static void append_verdict(const Diagnosis *diagnosis, Text *out) {
    text_printf(out, "%s with a correct drafter",
                diagnosis->consistent ? "consistent" : "not consistent");
    if (diagnosis->look_alike) {
        text_append(out, "; several causes fit, and these counts cannot tell them apart");
        return;
    }
    if (diagnosis->verdict == VERDICT_NONE_OF_THESE) {
        text_append(out, diagnosis->count > 1 ? ", and none of these faults fits" : "");
        if (diagnosis->closest) {
            text_printf(out, "; the closest is %s", diagnosis->closest->hypothesis->name);
        }
    } else if (diagnosis->verdict == VERDICT_FAULT) {
        text_append(out, "; the fault is ");
    } else if (diagnosis->verdict == VERDICT_CANNOT_TELL && diagnosis->detail == DETAIL_ROUNDS &&
               diagnosis->correct->distance == 0) {
        text_append(out, " in every round; but few rounds differ with these faults, so the test "
                         "cannot tell it from ");
    } else if (diagnosis->verdict == VERDICT_CANNOT_TELL) {
        text_append(out, diagnosis->consistent ? ", but cannot tell it from "
                                               : "; cannot tell which fault it is, but it may be ");
    }
    append_fitting_faults(diagnosis, out);
}

static void add_row(const Diagnosis *diagnosis, const Candidate *candidate, Sheet *sheet) {
    sheet_add_row(sheet);
    sheet_put(sheet, "fault", ALIGN_LEFT, "%s%s", candidate->hypothesis->name,
              is_approximate(candidate->hypothesis) ? " (approximate)" : "");
    sheet_put(sheet, "acceptance length", ALIGN_RIGHT, "%.3f", candidate->length);
    sheet_put(sheet, "change", ALIGN_RIGHT, "%+.2f%%", 100 * candidate->cost);
    const char *distance = details[diagnosis->detail].distance;
    if (diagnosis->detail >= DETAIL_REQUESTS) {
        sheet_put(sheet, distance, ALIGN_RIGHT, "%.2f%%", 100 * candidate->distance);
    } else {
        sheet_put(sheet, distance, ALIGN_RIGHT, "%.1f", candidate->distance);
    }
    sheet_put(sheet, "standing", ALIGN_LEFT, "%s", standings[candidate->standing].phrase);
}

static void write_advice(const Diagnosis *diagnosis, Format format, Text *out) {
    if (diagnosis->explained) return;
    if (diagnosis->verdict == VERDICT_NONE_OF_THESE) {
        note_write(out, format,
                   "It may be another fault, or two at once (--fault A+B). Check too that model, "
                   "draft_length, page_size and batch_size are the engine's, and the traces its "
                   "output. A quantised engine may need more than --near-ties %g.",
                   diagnosis->options.near_ties);
    } else if (diagnosis->verdict == VERDICT_CANNOT_TELL) {
        bool finer = diagnosis->detail < DETAIL_ROUNDS && !diagnosis->options.sampled_drafts;
        note_write(out, format, "More traces%s would show more.",
                   finer ? ", or accepted counts per round," : "");
    }
}

static void write_sentences(const json_t *sentences, Format format, const char *after, Text *out) {
    for (size_t i = 0; i < json_array_size(sentences); i++) {
        note_write(out, format, "%s", json_string_value(json_array_get(sentences, i)));
        text_append(out, after);
    }
}

void diagnosis_write(const Diagnosis *diagnosis, Format format, Text *out) {
    const Evidence *evidence = diagnosis->evidence;
    const char *between = format == FORMAT_TEXT ? "" : "\n";
    write_sentences(diagnosis->symptoms, format, "\n", out);
    Text verdict = {0};
    append_verdict(diagnosis, &verdict);
    note_write(out, format, "The engine is %s.", verdict.data);
    text_free(&verdict);
    text_append(out, between);
    double length = totals_length(&evidence->totals), correct = diagnosis->correct->length;
    note_write(out, format, "Acceptance length: %.3f, against %.3f in a correct replay (%+.2f%%).",
               length, correct, round(1e4 * (length / correct - 1)) / 100 + 0.0); // never -0.00
    note_write(out, format, "Evidence: %s; %s; %zu of %zu traces; draft length %d.",
               evidence->format, details[diagnosis->detail].phrase, evidence->covered,
               evidence->traces, diagnosis->correct->hypothesis->rounds.draft_length);
    text_append(out, "\n");
    Sheet sheet = {0};
    for (size_t i = 0; i < diagnosis->count; i++)
        add_row(diagnosis, &diagnosis->ranking[i], &sheet);
    sheet_write(&sheet, format, out);
    sheet_free(&sheet);
    write_sentences(diagnosis->notes, format, "", out);
    write_advice(diagnosis, format, out);
}

static json_t *candidate_json(const Candidate *candidate) {
    json_t *row = json_object();
    json_put_text(row, "fault", candidate->hypothesis->name);
    json_put_text(row, "standing", standings[candidate->standing].key);
    json_put_bool(row, "approximate", is_approximate(candidate->hypothesis));
    json_put_real(row, "acceptance_length", candidate->length);
    json_put_real(row, "change", candidate->cost);
    json_put_real(row, "changed_round_share", candidate->footprint);
    json_put_real(row, "distance", candidate->distance);
    json_put_real(row, "fit_p_value", candidate->fit_p);
    json_put_real(row, "beaten_p_value", candidate->beaten_p);
    return row;
}

json_t *diagnosis_json(const Diagnosis *diagnosis) {
    const Evidence *evidence = diagnosis->evidence;
    bool named = diagnosis->verdict == VERDICT_FAULT;
    json_t *row = json_object(), *ranking = json_array();
    json_put_text(row, "verdict", verdict_name(diagnosis->verdict));
    json_put_bool(row, "consistent", diagnosis->consistent);
    json_put_text(row, "fault", named ? diagnosis->ranking->hypothesis->name : NULL);
    json_object_set(row, "symptoms", diagnosis->symptoms);
    json_put_text(row, "engine", diagnosis->engine);
    json_object_set_new(row, "fitting_engines",
                        diagnosis->fitting_engines ? json_incref(diagnosis->fitting_engines)
                                                   : json_array());
    json_put_text(row, "evidence", detail_name(diagnosis->detail));
    json_put_int(row, "num_traces", (int64_t)evidence->covered);
    json_put_int(row, "draft_length", diagnosis->correct->hypothesis->rounds.draft_length);
    json_put_real(row, "near_ties", diagnosis->options.near_ties);
    json_put_real(row, "acceptance_length", totals_length(&evidence->totals));
    json_put_real(row, "correct_acceptance_length", diagnosis->correct->length);
    for (size_t i = 0; i < diagnosis->count; i++) {
        json_array_append_new(ranking, candidate_json(&diagnosis->ranking[i]));
    }
    json_object_set_new(row, "ranking", ranking);
    json_object_set(row, "notes", diagnosis->notes);
    return row;
}
