#include "analysis/expect/expectation.h"

#include "base/file.h"
#include "base/words.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

// One space between words, and none at the ends.
static char *single_spaced(const char *text) {
    Text out = {0};
    for (const char *at = text; *at; at++) {
        if (isspace((unsigned char)*at)) continue;
        if (out.length && isspace((unsigned char)at[-1])) text_append(&out, " ");
        text_append_bytes(&out, at, 1);
    }
    return text_take(&out);
}

// Ends `text` before `words` and returns what follows them, or NULL where they are absent.
static char *split_at(char *text, const char *words) {
    char *found = strcasestr(text, words);
    if (!found) return NULL;
    *found = '\0';
    return found + strlen(words);
}

static bool parse_bounds(Expectation *expectation, char *text, Error *err) {
    const char *high = split_at(text, " and ");
    if (!high) return error_input(err, "expected 'between LOW and HIGH'");
    return parse_real(text, -INFINITY, INFINITY, &expectation->low, err) &&
           parse_real(high, expectation->low, INFINITY, &expectation->high, err);
}

static bool parse_tolerance(Expectation *expectation, char *text, const char *file, Error *err) {
    char *reference = split_at(text, " of ");
    if (!reference)
        return error_input(err, "expected 'within 1%% of STORE' or 'within 0.1 of key=value'");
    expectation->relative = string_ends_with(text, "%");
    if (expectation->relative) text[strcspn(text, " %")] = '\0';
    if (!parse_real(text, 0, INFINITY, &expectation->tolerance, err)) return false;
    if (expectation->relative) expectation->tolerance /= 100;

    size_t length = strlen(reference);
    bool quoted =
        length > 2 && strchr("\"'", reference[0]) && reference[length - 1] == reference[0];
    if (!quoted && strcspn(reference, "=<>") < strcspn(reference, "/")) {
        return filter_add(&expectation->reference, reference, err);
    }
    if (quoted) reference[length - 1] = '\0';
    char *folder = path_folder(file);
    expectation->store = path_resolve(folder, reference + quoted);
    free(folder);
    return true;
}

static bool parse_subject(Expectation *expectation, char *text, Error *err) {
    if (expectation->claim == CLAIM_EQUALS || expectation->claim == CLAIM_DIFFERS) {
        return filter_add(&expectation->subject, text, err);
    }
    const char *runs = split_at(text, " of ");
    if (strpbrk(text, "=<> ")) {
        return error_input(
            err, "expected a figure first, as in 'acceptance_length of %.80s is ...'", text);
    }
    for (char *letter = text; *letter; letter++) *letter = (char)tolower((unsigned char)*letter);
    expectation->figure = string_copy(text);
    return !runs || filter_add(&expectation->subject, runs, err);
}

static bool parse_statement(Expectation *expectation, char *text, const char *file, Error *err) {
    static const char *const verbs[] = {
        [CLAIM_EQUALS] = " equals ",       [CLAIM_DIFFERS] = " differs from ",
        [CLAIM_LOWER] = " is lower than ", [CLAIM_HIGHER] = " is higher than ",
        [CLAIM_BETWEEN] = " is between ",  [CLAIM_WITHIN] = " is within "};
    const char *where = split_at(text, " where ");
    if (where && !filter_add(&expectation->subject, where, err)) return false;
    for (size_t i = 0; i < COUNT_OF(verbs); i++) {
        char *object = split_at(text, verbs[i]);
        if (!object) continue;
        expectation->claim = (Claim)i;
        if (!parse_subject(expectation, text, err)) return false;
        if (expectation->claim == CLAIM_BETWEEN) return parse_bounds(expectation, object, err);
        if (expectation->claim == CLAIM_WITHIN)
            return parse_tolerance(expectation, object, file, err);
        return filter_add(&expectation->reference, object, err);
    }
    return error_input(err,
                       "expected one of 'equals', 'differs from', 'is lower than', 'is higher "
                       "than', 'is between' and 'is within', with runs or a figure on each side");
}

static void expectation_free(Expectation *expectation) {
    free(expectation->name);
    free(expectation->place);
    free(expectation->figure);
    free(expectation->store);
    filter_free(&expectation->subject);
    filter_free(&expectation->reference);
}

bool expectations_add(Expectations *all, const char *name, const char *statement, const char *file,
                      int line, Error *err) {
    Expectation expectation = {.name = string_copy(name),
                               .place = string_format("%s:%d", file, line)};
    char *text = single_spaced(statement);
    bool ok = parse_statement(&expectation, text, file, err);
    free(text);
    if (!ok) {
        error_add_place(err, "%s: %s", expectation.place, name);
        expectation_free(&expectation);
        return false;
    }
    all->items = grow(all->items, &all->capacity, all->count + 1, sizeof(Expectation));
    all->items[all->count++] = expectation;
    return true;
}

void expectations_free(Expectations *all) {
    for (size_t i = 0; i < all->count; i++) expectation_free(&all->items[i]);
    free(all->items);
    json_decref(all->replaced);
    *all = (Expectations){0};
}
