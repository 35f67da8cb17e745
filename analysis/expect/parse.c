#include "analysis/expect/expectation.h"

#include "base/file.h"
#include "base/words.h"

#include <ctype.h>
#include <math.h>
#include <string.h>
#include <strings.h>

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

// Ends `text` before `words` and returns what follows them, or NULL where they are absent. Words
// within quotes are not seen.
static char *split_at(char *text, const char *words) {
    for (char *at = text; *at; at++) {
        bool opens_quote = strchr("\"'", *at) && (at == text || strchr(" =,", at[-1]));
        char *closing = opens_quote ? strchr(at + 1, *at) : NULL;
        if (closing) {
            at = closing;
        } else if (strncasecmp(at, words, strlen(words)) == 0) {
            *at = '\0';
            return at + strlen(words);
        }
    }
    return NULL;
}

static void make_lower_case(char *text) {
    for (; *text; text++) *text = (char)tolower((unsigned char)*text);
}

// `list` may be NULL.
static char **split_names(char *list) {
    char **names = NEW(char *, (list ? strlen(list) : 0) + 1), *rest = NULL;
    if (!list) return names;
    make_lower_case(list);
    size_t count = 0;
    for (char *name = strtok_r(list, ", ", &rest); name; name = strtok_r(NULL, ", ", &rest)) {
        if (!string_equals(name, "and")) names[count++] = string_copy(name);
    }
    return names;
}

static bool parse_bounds(Expectation *expectation, char *text, Error *err) {
    const char *high = split_at(text, " and ");
    if (!high) return error_input(err, "expected 'between LOW and HIGH'");
    return parse_real(text, -INFINITY, INFINITY, &expectation->low, err) &&
           parse_real(high, expectation->low, INFINITY, &expectation->high, err);
}

static bool parse_tolerance(Expectation *expectation, char *text, Error *err) {
    expectation->relative = string_ends_with(text, "%");
    if (expectation->relative) text[strcspn(text, " %")] = '\0';
    if (!parse_real(text, 0, INFINITY, &expectation->tolerance, err)) return false;
    if (expectation->relative) expectation->tolerance /= 100;
    return true;
}

// Conditions, or the path of a store.
static bool parse_reference(Expectation *expectation, char *reference, const char *file,
                            Error *err) {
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
    make_lower_case(text);
    expectation->figure = string_copy(text);
    return !runs || filter_add(&expectation->subject, runs, err);
}

static bool parse_object(Expectation *expectation, char *text, const char *file, Error *err) {
    Claim claim = expectation->claim;
    if (claim == CLAIM_BETWEEN && expectation->ignored[0])
        return error_input(err, "'ignoring' is for statements that pair runs");
    if (claim == CLAIM_BETWEEN) return parse_bounds(expectation, text, err);
    char *tolerance = NULL;
    if (claim == CLAIM_WITHIN) {
        tolerance = text;
        text = split_at(tolerance, " of ");
        if (!text)
            return error_input(err, "expected 'within 1%% of STORE' or 'within 0.1 of key=value'");
    } else if (claim == CLAIM_NO_LOWER || claim == CLAIM_NO_HIGHER) {
        tolerance = split_at(text, " by more than ");
        if (!tolerance) tolerance = split_at(text, " by ");
    }
    if (tolerance && !parse_tolerance(expectation, tolerance, err)) return false;
    if (tolerance && !expectation->relative && expectation->tolerance > 0 && is_gate(expectation))
        return error_input(err, "give the drop to allow in percent, as in 'by 1%%'");
    return parse_reference(expectation, text, file, err);
}

static bool parse_statement(Expectation *expectation, char *text, const char *file, Error *err) {
    static const struct {
        const char *words;
        Claim claim;
    } verbs[] = {{" equals ", CLAIM_EQUALS},
                 {" differs from ", CLAIM_DIFFERS},
                 {" is lower than ", CLAIM_LOWER},
                 {" is higher than ", CLAIM_HIGHER},
                 {" is between ", CLAIM_BETWEEN},
                 {" is within ", CLAIM_WITHIN},
                 {" is no lower than ", CLAIM_NO_LOWER},
                 {" is not lower than ", CLAIM_NO_LOWER},
                 {" is no higher than ", CLAIM_NO_HIGHER},
                 {" is not higher than ", CLAIM_NO_HIGHER}};
    char *where = split_at(text, " where "), *ignoring = split_at(text, " ignoring ");
    if (where && !ignoring) ignoring = split_at(where, " ignoring ");
    expectation->ignored = split_names(ignoring);
    if (where && !filter_add(&expectation->subject, where, err)) return false;
    for (size_t i = 0; i < COUNT_OF(verbs); i++) {
        char *object = split_at(text, verbs[i].words);
        if (!object) continue;
        expectation->claim = verbs[i].claim;
        return parse_subject(expectation, text, err) &&
               parse_object(expectation, object, file, err);
    }
    return error_input(err, "expected one of 'equals', 'differs from', 'is lower than', 'is higher "
                            "than', 'is no lower than', 'is no higher than', 'is between' and 'is "
                            "within', with runs or a figure on each side");
}

static void expectation_free(Expectation *expectation) {
    free(expectation->name);
    free(expectation->place);
    free(expectation->figure);
    free(expectation->store);
    for (char **name = expectation->ignored; name && *name; name++) free(*name);
    free(expectation->ignored);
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
