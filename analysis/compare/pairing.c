#include "analysis/compare/pairing.h"

#include "base/hash.h"
#include "base/io/sheet.h"
#include "base/random.h"

enum { LIKE_ANY = 0, UNKNOWN_DEFAULT = 2 }; // the codes of values are odd

static uint64_t value_code(const json_t *value) {
    if (!value) return LIKE_ANY;
    if (json_is_string(value)) {
        return hash_bytes(json_string_value(value), json_string_length(value)) | 1;
    }
    if (json_is_real(value))
        return hash_bytes(&(double){json_real_value(value)}, sizeof(double)) | 1;
    Text text = {0};
    value_write(&text, value);
    uint64_t code = hash_bytes(text_string(&text), text.length) | 1;
    text_free(&text);
    return code;
}

static uint64_t field_code(const Result *result, const char *field) {
    if (result_ignores(result, field)) return LIKE_ANY;
    const json_t *content = NULL;
    for (size_t i = 0; i < HASHED_INPUT_COUNT; i++) {
        if (string_equals(field, hashed_inputs[i].setting))
            content = json_object_get(result->row, hashed_inputs[i].hash);
    }
    return value_code(content ? content : json_object_get(result->row, field));
}

static bool codes_vary(const uint64_t *codes, size_t count) {
    uint64_t first = LIKE_ANY;
    for (size_t i = 0; i < count; i++) {
        if (first == LIKE_ANY) first = codes[i];
        if (codes[i] != LIKE_ANY && codes[i] != first) return true;
    }
    return false;
}

static size_t codes_per_key(const Pairing *pairing) {
    return pairing->left->count + pairing->right->count;
}

// Counts through the left results, then the right ones.
static const Result *result_at(const Pairing *pairing, size_t index) {
    size_t left = pairing->left->count;
    return index < left ? &pairing->left->items[index] : &pairing->right->items[index - left];
}

// For runs that are older than the setting. Newer ones say whether they changed it.
static uint64_t default_code(const Pairing *pairing, const uint64_t *codes, const char *setting) {
    uint64_t code = LIKE_ANY;
    for (size_t i = 0; i < codes_per_key(pairing); i++) {
        const Result *result = result_at(pairing, i);
        if (codes[i] == LIKE_ANY || !json_object_get(result->settings, setting) ||
            !json_object_get(result->run.identity, "changed_settings"))
            continue;
        if (!result_changes(result, setting)) return codes[i];
        code = UNKNOWN_DEFAULT;
    }
    return code;
}

// Only fields that vary are kept.
void pairing_require(Pairing *pairing, const char *field) {
    size_t count = codes_per_key(pairing), left = pairing->left->count;
    if (count == 0) return;
    pairing->codes =
        grow(pairing->codes, &pairing->capacity, (pairing->keys + 1) * count, sizeof(uint64_t));
    uint64_t *codes = pairing->codes + pairing->keys * count;
    for (size_t i = 0; i < count; i++) {
        bool seen = i >= left && pairing->right == pairing->left;
        codes[i] = seen ? codes[i - left] : field_code(result_at(pairing, i), field);
    }
    uint64_t absent = default_code(pairing, codes, field);
    for (size_t i = 0; absent != LIKE_ANY && i < count; i++) {
        if (!json_object_get(result_at(pairing, i)->row, field)) codes[i] = absent;
    }
    if (!codes_vary(codes, count)) return;
    pairing->keys++;
    json_array_append_new(pairing->names, json_string(field));
}

Pairing pairing_new(const Results *left, const Results *right, const char *const *ignored) {
    Pairing pairing = {.left = left, .right = right, .names = json_array()};
    json_t *names = results_setting_names(left), *unused;
    json_object_update_new(names, results_setting_names(right));
    json_object_set_new(names, "kind", json_null());
    json_object_del(names, "device"); // counts compare across devices; times require device_name
    for (size_t i = 0; ignored && ignored[i]; i++) {
        json_object_del(names, ignored[i]);
        if (string_equals(ignored[i], "mode")) json_object_del(names, "kind");
    }
    const char *name;
    json_object_foreach(names, name, unused) pairing_require(&pairing, name);
    json_decref(names);
    return pairing;
}

static uint64_t code_of(const Pairing *pairing, size_t key, size_t result) {
    return pairing->codes[key * codes_per_key(pairing) + result];
}

static bool key_differs(const Pairing *pairing, size_t key, size_t left, size_t right) {
    uint64_t a = code_of(pairing, key, left);
    uint64_t b = code_of(pairing, key, pairing->left->count + right);
    return a != b && a != LIKE_ANY && b != LIKE_ANY;
}

size_t pairing_distance(const Pairing *pairing, size_t left, size_t right, Text *names) {
    size_t distance = 0;
    for (size_t key = 0; key < pairing->keys; key++) {
        if (!key_differs(pairing, key, left, right)) continue;
        const char *name = json_string_value(json_array_get(pairing->names, key));
        if (names) text_printf(names, "%s%s", distance ? ", " : "", name);
        distance++;
    }
    return distance;
}

// Results that ignore the same keys have one pattern, and there are few patterns. Each left result
// is filed once for each pattern on the right, under its codes for the keys that both use.
typedef struct {
    uint64_t hash;
    size_t left;
} Filing;

typedef struct {
    size_t *items;
    size_t count, capacity;
} Indices;

struct PairingIndex {
    Indices left_patterns, found; // a pattern is given by its first result
    Filing *filings;              // sorted
    size_t count;
};

static void indices_add(Indices *list, size_t index) {
    list->items = grow(list->items, &list->capacity, list->count + 1, sizeof(size_t));
    list->items[list->count++] = index;
}

static bool same_pattern(const Pairing *pairing, size_t a, size_t b) {
    for (size_t key = 0; key < pairing->keys; key++) {
        if ((code_of(pairing, key, a) == LIKE_ANY) != (code_of(pairing, key, b) == LIKE_ANY))
            return false;
    }
    return true;
}

static Indices list_patterns(const Pairing *pairing, size_t first, size_t end) {
    Indices patterns = {0};
    for (size_t i = first; i < end; i++) {
        size_t known = 0;
        while (known < patterns.count && !same_pattern(pairing, patterns.items[known], i)) known++;
        if (known == patterns.count) indices_add(&patterns, i);
    }
    return patterns;
}

// Of both patterns, and of the codes that `source`, which is one of the two, has for shared keys.
static uint64_t filing_hash(const Pairing *pairing, size_t left, size_t right, size_t source) {
    uint64_t hash = 0;
    for (size_t key = 0; key < pairing->keys; key++) {
        uint64_t ignored = (code_of(pairing, key, left) == LIKE_ANY ? 4 : 0) +
                           (code_of(pairing, key, right) == LIKE_ANY ? 8 : 0);
        hash = random_key(hash, ignored ? ignored : code_of(pairing, key, source));
    }
    return hash;
}

static int by_hash(const void *first, const void *second) {
    const Filing *a = first, *b = second;
    return (a->hash > b->hash) - (a->hash < b->hash);
}

static int by_index(const void *first, const void *second) {
    size_t a = *(const size_t *)first, b = *(const size_t *)second;
    return (a > b) - (a < b);
}

static PairingIndex *index_new(const Pairing *pairing) {
    size_t lefts = pairing->left->count;
    Indices right_patterns = list_patterns(pairing, lefts, codes_per_key(pairing));
    PairingIndex *index = NEW(PairingIndex, 1);
    index->left_patterns = list_patterns(pairing, 0, lefts);
    index->filings = NEW(Filing, lefts * right_patterns.count);
    for (size_t i = 0; i < right_patterns.count; i++) {
        for (size_t left = 0; left < lefts; left++) {
            index->filings[index->count++] =
                (Filing){filing_hash(pairing, left, right_patterns.items[i], left), left};
        }
    }
    qsort(index->filings, index->count, sizeof(Filing), by_hash);
    free(right_patterns.items);
    return index;
}

Partners pairing_partners(Pairing *pairing, size_t right) {
    if (!pairing->index) pairing->index = index_new(pairing);
    PairingIndex *index = pairing->index;
    Indices *found = &index->found;
    found->count = 0;
    size_t self = pairing->left->count + right;
    for (size_t i = 0; i < index->left_patterns.count; i++) {
        Filing wanted = {.hash = filing_hash(pairing, index->left_patterns.items[i], self, self)};
        const Filing *at = bsearch(&wanted, index->filings, index->count, sizeof(Filing), by_hash);
        if (!at) continue;
        while (at > index->filings && at[-1].hash == wanted.hash) at--;
        for (; at < index->filings + index->count && at->hash == wanted.hash; at++)
            indices_add(found, at->left);
    }
    if (found->count) qsort(found->items, found->count, sizeof(size_t), by_index);
    return (Partners){found->items, found->count};
}

void pairing_free(Pairing *pairing) {
    if (pairing->index) {
        free(pairing->index->left_patterns.items);
        free(pairing->index->found.items);
        free(pairing->index->filings);
    }
    free(pairing->index);
    free(pairing->codes);
    json_decref(pairing->names);
    *pairing = (Pairing){0};
}
