#include "sim/diagnose/narrate.h"

#include <string.h>

enum { CONTEXT_TOKENS = 16 };

static const struct {
    const char *key, *phrase;
} partings[PART_KINDS] = {
    [PART_ROWS] = {"rows", "the drafter's rows"},
    [PART_DRAFTS] = {"drafts", "the drafts"},
    [PART_OUTCOME] = {"outcome", "the emitted tokens"},
};

static void append_quoted(Text *out, const Text *text) {
    static const char special[] = "\n\t\r\"\\", letters[] = "ntr\"\\";
    text_append(out, "\"");
    for (size_t i = 0; i < text->length; i++) {
        const char *found = strchr(special, text->data[i]);
        if (!found) {
            text_append_bytes(out, text->data + i, 1);
        } else {
            text_printf(out, "\\%c", *found ? letters[found - special] : '0');
        }
    }
    text_append(out, "\"");
}

static void append_tokens(const Narrator *narrator, const int32_t *tokens, int count, Text *out) {
    if (!narrator->tokenizer) {
        for (int i = 0; i < count; i++) text_printf(out, "%s%d", i ? " " : "", tokens[i]);
        return;
    }
    Text text = {0};
    tokenizer_decode(narrator->tokenizer, tokens, (size_t)count, &text);
    append_quoted(out, &text);
    text_free(&text);
}

static void append_draft(const Narrator *narrator, const LoggedRound *round, int index, Text *out) {
    text_append(out, index < round->accepted ? "+" : "-");
    append_tokens(narrator, &round->drafts[index].token, 1, out);
}

// NULL where the accepted drafts ended the text.
static const int32_t *target_token(const RoundLog *round_log, const LoggedRound *round) {
    int emitted = round_log_emitted(round_log, round);
    return emitted > round->accepted ? &round_log->tokens[round->position + emitted] : NULL;
}

static void put_token(const Narrator *narrator, json_t *object, int32_t token) {
    json_put_int(object, "token", token);
    if (!narrator->tokenizer) return;
    Text text = {0};
    tokenizer_decode(narrator->tokenizer, &token, 1, &text);
    json_object_set_new(object, "text", json_stringn(text_string(&text), text.length));
    text_free(&text);
}

static json_t *round_json(const Narrator *narrator, const RoundLog *round_log, size_t index) {
    const LoggedRound *round = &round_log->rounds[index];
    json_t *drafts = json_array(), *target = json_null();
    for (int i = 0; i < round->drafted; i++) {
        const DraftRow *row = &round->drafts[i];
        json_t *draft = json_object();
        put_token(narrator, draft, row->token);
        json_put_bool(draft, "accepted", i < round->accepted);
        if (row->position >= 0) {
            json_put_int(draft, "position", row->position);
            json_put_int(draft, "slot", row->slot);
            json_put_int(draft, "length", row->visible);
        }
        json_array_append_new(drafts, draft);
    }
    const int32_t *token = target_token(round_log, round);
    if (token) put_token(narrator, target = json_object(), *token);
    return json_pack("{s:s, s:I, s:i, s:i, s:o, s:o}", "id", round_log->id, "round",
                     (json_int_t)index, "position", round->position, "accepted", round->accepted,
                     "drafts", drafts, "target", target);
}

static void write_context(const Narrator *narrator, const RoundLog *round_log, int position,
                          Text *out) {
    int count = min_int(position + 1, CONTEXT_TOKENS);
    Text context = {0};
    append_tokens(narrator, round_log->tokens + position + 1 - count, count, &context);
    note_write(out, narrator->format, "Text up to position %d: %s%s", position,
               count <= position ? "... " : "", text_string(&context));
    text_free(&context);
}

static void put_row(Sheet *sheet, const char *prefix, const DraftRow *row) {
    const char *const names[] = {"position", "slot", "length"};
    const int values[] = {row->position, row->slot, row->visible};
    for (size_t i = 0; row->position >= 0 && i < COUNT_OF(names); i++) {
        char *heading = string_format("%s%s", prefix, names[i]);
        sheet_put(sheet, heading, ALIGN_RIGHT, "%d", values[i]);
        free(heading);
    }
}

static void add_round(const Narrator *narrator, const RoundLog *round_log, size_t index,
                      Sheet *sheet) {
    const LoggedRound *round = &round_log->rounds[index];
    const int32_t *token = target_token(round_log, round);
    Text drafts = {0}, target = {0};
    if (token) append_tokens(narrator, token, 1, &target);
    for (int line = 0; line < (narrator->with_rows ? max_int(round->drafted, 1) : 1); line++) {
        text_clear(&drafts);
        for (int i = 0; i < round->drafted; i++) {
            if (narrator->with_rows && i != line) continue;
            if (drafts.length) text_append(&drafts, " ");
            append_draft(narrator, round, i, &drafts);
        }
        sheet_add_row(sheet);
        sheet_put(sheet, "round", ALIGN_RIGHT, "%zu", index);
        sheet_put(sheet, "at", ALIGN_RIGHT, "%d", round->position);
        sheet_put(sheet, "accepted", ALIGN_RIGHT, "%d/%d", round->accepted, round->drafted);
        sheet_put(sheet, "drafts", ALIGN_LEFT, "%s", text_string(&drafts));
        if (narrator->with_rows && round->drafted) put_row(sheet, "", &round->drafts[line]);
        sheet_put(sheet, "target", ALIGN_LEFT, "%s", text_string(&target));
    }
    text_free(&drafts);
    text_free(&target);
}

static double acceptance_length(const RoundLog *round_log) {
    double drafts = 0, accepted = 0;
    for (size_t i = 0; i < round_log->count; i++) {
        drafts += round_log->rounds[i].drafted > 0;
        accepted += round_log->rounds[i].accepted;
    }
    return drafts > 0 ? 1 + accepted / drafts : 1;
}

void narrate_rounds(const Narrator *narrator, const RoundLog *round_log, Text *out) {
    if (narrator->format == FORMAT_JSON) {
        json_t *rows = json_array();
        for (size_t i = 0; i < round_log->count; i++) {
            json_array_append_new(rows, round_json(narrator, round_log, i));
        }
        objects_write(rows, FORMAT_JSON, out);
        json_decref(rows);
        return;
    }
    note_write(out, narrator->format,
               "Trace %s: %d prompt tokens, %d output tokens, %zu rounds, acceptance length %.3f",
               round_log->id, round_log->prompt_length,
               round_log->length - round_log->prompt_length, round_log->count,
               acceptance_length(round_log));
    if (!round_log->count) return;
    write_context(narrator, round_log, round_log->rounds[0].position, out);
    text_append(out, "\n");
    Sheet sheet = {0};
    for (size_t i = 0; i < round_log->count; i++) add_round(narrator, round_log, i, &sheet);
    sheet_write(&sheet, narrator->format, out);
    sheet_free(&sheet);
    note_write(out, narrator->format,
               "+ accepted, - rejected. The target's own token follows the accepted drafts.");
}

static void write_side_by_side(const Narrator *narrator, const RoundLog *const round_logs[2],
                               size_t index, Text *out) {
    static const char *const prefixes[] = {"A ", "B "}, *const headings[] = {"A draft", "B draft"};
    const LoggedRound *rounds[2] = {&round_logs[0]->rounds[index], &round_logs[1]->rounds[index]};
    Sheet sheet = {0};
    Text cell = {0};
    for (int i = 0; i < max_int(rounds[0]->drafted, rounds[1]->drafted); i++) {
        sheet_add_row(&sheet);
        sheet_put(&sheet, "step", ALIGN_RIGHT, "%d", i + 1);
        for (int side = 0; side < 2; side++) {
            if (i >= rounds[side]->drafted) continue;
            put_row(&sheet, prefixes[side], &rounds[side]->drafts[i]);
            text_clear(&cell);
            append_draft(narrator, rounds[side], i, &cell);
            sheet_put(&sheet, headings[side], ALIGN_LEFT, "%s", text_string(&cell));
        }
        if (i >= min_int(rounds[0]->drafted, rounds[1]->drafted)) continue;
        const DraftRow *a = &rounds[0]->drafts[i], *b = &rounds[1]->drafts[i];
        bool row = draft_rows_differ(a, b, narrator->compare_slots), token = a->token != b->token;
        sheet_put(&sheet, "differs", ALIGN_LEFT, "%s%s%s", row ? "row" : "",
                  row && token ? ", " : "", token ? "draft" : "");
    }
    sheet_write(&sheet, narrator->format, out);
    sheet_free(&sheet);
    text_free(&cell);
}

static void write_round_pair(const Narrator *narrator, const RoundLog *const round_logs[2],
                             Parting parting, size_t index, Text *out) {
    Text first = {0};
    for (PartKind kind = 0; kind < PART_KINDS; kind++) {
        if (parting.rounds[kind] != (int)index) continue;
        text_printf(&first, "%s%s", first.length ? " and " : "", partings[kind].phrase);
    }
    if (!first.length) return;
    note_write(out, narrator->format, "Round %zu is the first in which %s differ.", index,
               first.data);
    text_free(&first);
    write_context(narrator, round_logs[0], round_logs[0]->rounds[index].position, out);
    for (int side = 0; side < 2; side++) {
        const LoggedRound *round = &round_logs[side]->rounds[index];
        Text emitted = {0};
        append_tokens(narrator, round_logs[side]->tokens + round->position + 1,
                      round_log_emitted(round_logs[side], round), &emitted);
        note_write(out, narrator->format, "%c accepts %d of %d and emits %s", 'A' + side,
                   round->accepted, round->drafted, text_string(&emitted));
        text_free(&emitted);
    }
    text_append(out, "\n");
    write_side_by_side(narrator, round_logs, index, out);
}

static void write_parting_json(const Narrator *narrator, const RoundLog *const round_logs[2],
                               const char *const labels[2], Parting parting, Text *out) {
    json_t *first = json_object();
    for (PartKind kind = 0; kind < PART_KINDS; kind++) {
        int index = parting.rounds[kind];
        json_t *pair = index == NEVER_PARTS
                           ? json_null()
                           : json_pack("[o, o]", round_json(narrator, round_logs[0], (size_t)index),
                                       round_json(narrator, round_logs[1], (size_t)index));
        json_object_set_new(first, partings[kind].key, pair);
    }
    json_t *rows =
        json_pack("[{s:s, s:[s, s], s:b, s:o}]", "id", round_logs[0]->id, "runs", labels[0],
                  labels[1], "differ", parting_found(parting), "first", first);
    objects_write(rows, FORMAT_JSON, out);
    json_decref(rows);
}

void narrate_parting(const Narrator *narrator, const RoundLog *const round_logs[2],
                     const char *const labels[2], Text *out) {
    Parting parting = round_logs_part(round_logs[0], round_logs[1], narrator->compare_slots);
    if (narrator->format == FORMAT_JSON) {
        write_parting_json(narrator, round_logs, labels, parting, out);
        return;
    }
    note_write(out, narrator->format, "Trace %s", round_logs[0]->id);
    for (int side = 0; side < 2; side++) {
        note_write(out, narrator->format, "%c: %s (%zu rounds, acceptance length %.3f)", 'A' + side,
                   labels[side], round_logs[side]->count, acceptance_length(round_logs[side]));
    }
    text_append(out, "\n");
    for (size_t i = 0; i < round_logs[0]->count; i++) {
        write_round_pair(narrator, round_logs, parting, i, out);
    }
    if (!parting_found(parting)) {
        note_write(out, narrator->format, "The runs never part: every round has the same drafts.");
    } else if (parting.rounds[PART_OUTCOME] == NEVER_PARTS) {
        note_write(out, narrator->format, "Every round emits the same tokens all the same.");
    }
}

// In the form of two runs, of which the engine tells only what it accepted.
static void write_departure_json(const Narrator *narrator, const RoundLog *round_log,
                                 Departure departure, Text *out) {
    json_t *pair = json_null();
    if (departure.round != NEVER_PARTS) {
        pair = json_pack("[{s:s, s:i, s:i, s:o}, o]", "id", round_log->id, "round", departure.round,
                         "position", round_log->rounds[departure.round].position, "accepted",
                         departure.accepted == NO_ROUND ? json_null()
                                                        : json_integer(departure.accepted),
                         round_json(narrator, round_log, (size_t)departure.round));
    }
    json_t *rows = json_pack("[{s:s, s:[s, s], s:b, s:{s:n, s:n, s:o}}]", "id", round_log->id,
                             "runs", "engine", "replay", "differ", departure.round != NEVER_PARTS,
                             "first", "rows", "drafts", "outcome", pair);
    objects_write(rows, FORMAT_JSON, out);
    json_decref(rows);
}

void narrate_departure(const Narrator *narrator, const RoundLog *round_log, Departure departure,
                       Text *out) {
    Format format = narrator->format;
    if (format == FORMAT_JSON) {
        write_departure_json(narrator, round_log, departure, out);
        return;
    }
    if (departure.round == NEVER_PARTS) {
        note_write(out, format, "Trace %s: the engine never leaves the replay in its %zu rounds.",
                   round_log->id, round_log->count);
        return;
    }
    const LoggedRound *round = &round_log->rounds[departure.round];
    note_write(out, format,
               "Trace %s: round %d is the first in which the engine leaves the replay.",
               round_log->id, departure.round);
    write_context(narrator, round_log, round->position, out);
    Text text = {0};
    append_tokens(narrator, round_log->tokens + round->position + 1,
                  min_int(round->drafted, round_log->length - 1 - round->position), &text);
    note_write(out, format, "It goes on: %s", text_string(&text));
    text_free(&text);
    if (departure.accepted == NO_ROUND) {
        note_write(out, format,
                   "The engine lists no further round, and the replay accepts %d of %d.",
                   round->accepted, round->drafted);
    } else {
        note_write(out, format,
                   "The engine accepts %d and the replay %d of %d, so their draft %d differs.",
                   departure.accepted, round->accepted, round->drafted,
                   min_int(departure.accepted, round->accepted) + 1);
    }
    // The round before has left the rows that this one sees.
    Narrator with_rows = *narrator;
    Sheet sheet = {0};
    with_rows.with_rows = true;
    for (int i = max_int(departure.round - 1, 0); i <= departure.round; i++) {
        add_round(&with_rows, round_log, (size_t)i, &sheet);
    }
    text_append(out, "\n");
    sheet_write(&sheet, format, out);
    sheet_free(&sheet);
    note_write(out, format, "These are the replay's drafts: + accepted, - rejected.");
}
