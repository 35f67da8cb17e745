#include "traces/import/chunks.h"

#include "base/io/fields.h"
#include "base/text.h"

#include <string.h>

// While chunks arrive, a member that grows is {PIECES: [...]}, so that joining stays linear.
#define PIECES " pieces"

enum { MAX_INDEX = 1024 };

static const char *const growing[] = {"text",
                                      "content",
                                      "reasoning",
                                      "reasoning_content",
                                      "tokens",
                                      "token_ids",
                                      "token_logprobs",
                                      "response_token_ids",
                                      "output_ids",
                                      "arguments",
                                      "output_token_logprobs",
                                      NULL};
static const char *const indexed[] = {"choices", "outputs", "tool_calls", NULL};

static bool is_among(const char *key, const char *const *keys) {
    while (*keys && !string_equals(key, *keys)) keys++;
    return *keys != NULL;
}

static bool says_unfinished(const json_t *output) {
    return json_is_null(json_object_get(output, "finish_reason"));
}

bool is_chunk(const json_t *response) {
    const json_t *choices = field(response, "choices"), *first = json_array_get(choices, 0);
    return field(first, "delta") || says_unfinished(first) ||
           (choices && !first && FIELD_AMONG(response, "usage", "sglext")) ||
           says_unfinished(field(response, "meta_info")) ||
           json_is_false(field(response, "finished"));
}

bool response_is_finished(const json_t *response) {
    const json_t *choices = field(response, "choices");
    for (size_t i = 0; i < json_array_size(choices); i++) {
        if (!field(json_array_get(choices, i), "finish_reason")) return false;
    }
    return json_array_size(choices) > 0 || field(field(response, "meta_info"), "finish_reason") ||
           json_is_true(field(response, "finished"));
}

// The member of this type, which is made where there is none.
static json_t *member_of(json_t *object, const char *key, json_type type) {
    json_t *member = json_object_get(object, key);
    if (member && json_typeof(member) == type) return member;
    member = type == JSON_ARRAY ? json_array() : json_object();
    json_object_set_new(object, key, member);
    return member;
}

static void add_by_index(json_t *list, const json_t *items) {
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        int64_t index = json_int_or(item, "index", (int64_t)i);
        if (index < 0 || index >= MAX_INDEX) continue;
        while (json_array_size(list) <= (size_t)index) json_array_append_new(list, json_null());
        if (json_is_null(json_array_get(list, index)))
            json_array_set_new(list, index, json_object());
        chunks_add(json_array_get(list, index), item);
    }
}

void chunks_add(json_t *joined, const json_t *chunk) {
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)chunk, key, value) {
        bool is_list = json_is_array(value);
        // A null stands only until there is more, so a finish_reason stays null in a cut stream.
        if ((json_is_null(value) && json_object_get(joined, key)) || string_equals(key, PIECES))
            continue;
        if (is_among(key, growing) && (is_list || json_is_string(value))) {
            json_array_append(member_of(member_of(joined, key, JSON_OBJECT), PIECES, JSON_ARRAY),
                              value);
        } else if (is_among(key, indexed) && is_list) {
            add_by_index(member_of(joined, key, JSON_ARRAY), value);
        } else if (json_is_object(value)) {
            chunks_add(
                member_of(joined, string_equals(key, "delta") ? "message" : key, JSON_OBJECT),
                value);
        } else if (!is_list || json_array_size(value) > 0) {
            json_object_set_new(joined, key, json_deep_copy(value));
        }
    }
}

static size_t size_of(const json_t *piece) {
    return json_array_size(piece) + json_string_length(piece);
}

static bool extends(const json_t *piece, const json_t *earlier) {
    if (size_of(piece) < size_of(earlier) || json_typeof(piece) != json_typeof(earlier))
        return false;
    for (size_t i = 0; i < json_array_size(earlier); i++) {
        if (!json_equal(json_array_get(piece, i), json_array_get(earlier, i))) return false;
    }
    return !json_is_string(piece) ||
           memcmp(json_string_value(piece), json_string_value(earlier), size_of(earlier)) == 0;
}

// The engines' own interfaces send all so far, or only what is new, and do not say which.
static bool is_cumulative(const json_t *pieces) {
    size_t count = json_array_size(pieces);
    for (size_t i = 1; i < count; i++) {
        if (!extends(json_array_get(pieces, i), json_array_get(pieces, i - 1))) return false;
    }
    return size_of(json_array_get(pieces, count - 1)) > size_of(json_array_get(pieces, 0));
}

static json_t *join_pieces(const json_t *pieces, bool may_be_cumulative) {
    json_t *last = json_array_get(pieces, json_array_size(pieces) - 1);
    if (may_be_cumulative && is_cumulative(pieces)) return json_incref(last);
    json_t *whole = json_array();
    Text text = {0};
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        json_t *piece = json_array_get(pieces, i);
        json_array_extend(whole, piece);
        if (json_is_string(piece))
            text_append_bytes(&text, json_string_value(piece), size_of(piece));
    }
    if (json_is_string(last)) {
        json_decref(whole);
        whole = json_stringn(text_string(&text), text.length);
    }
    text_free(&text);
    return whole;
}

static void join_members(json_t *object, bool may_be_cumulative) {
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        json_t *value = json_object_iter_value(at), *pieces = json_object_get(value, PIECES);
        const char *key = json_object_iter_key(at);
        if (pieces) {
            json_object_iter_set_new(object, at, join_pieces(pieces, may_be_cumulative));
            continue;
        }
        join_members(value, may_be_cumulative);
        for (size_t i = 0; is_among(key, indexed) && i < json_array_size(value); i++) {
            join_members(json_array_get(value, i), may_be_cumulative);
        }
    }
}

void chunks_end(json_t *joined) {
    join_members(joined, !field(joined, "choices"));
}
