#include "traces/record/stops.h"

#include "traces/trace.h"

#include <string.h>

static const json_t *sampling_of(const json_t *request) {
    const json_t *nested = field(request, "sampling_params");
    return json_is_object(nested) ? nested : request;
}

static void add_text(Stops *stops, json_t *text) {
    if (!stops->texts) stops->texts = json_array();
    if (json_string_length(text) > 0) json_array_append(stops->texts, text);
}

bool stops_read(Stops *stops, const json_t *request, Error *err) {
    request = sampling_of(request);
    const char *limit = FIELD_AMONG(request, "max_completion_tokens", "max_tokens",
                                    "max_new_tokens", "max_output_tokens");
    if (!field_int(request, limit, -1, INT32_MAX, &stops->max_tokens, err) ||
        !field_ints(request, "stop_token_ids", &stops->tokens, err)) {
        return false;
    }
    stops->max_tokens = max_int(stops->max_tokens, 0); // some servers take -1 for none
    json_t *given = FIRST_FIELD(request, "stop", "stop_sequences");
    size_t count = json_is_array(given) ? json_array_size(given) : given != NULL;
    if (count + stops->tokens.count > MAX_STOPS)
        return error_input(err, "more stops than the limit of %d", MAX_STOPS);
    for (size_t i = 0; i < count; i++) {
        json_t *text = json_is_array(given) ? json_array_get(given, i) : given;
        if (!json_is_string(text)) return error_input(err, "stop must be text, or a list of texts");
        add_text(stops, text);
    }
    return true;
}

void stops_add(Stops *stops, const Tokenizer *tokenizer, const char *text) {
    if (!*text) return;
    int32_t token = tokenizer_find(tokenizer, text);
    if (token != NO_TOKEN) {
        if (!stops_has_token(stops, token)) int_list_add(&stops->tokens, token);
        return;
    }
    json_t *string = json_string(text);
    add_text(stops, string);
    json_decref(string);
}

bool stops_has_token(const Stops *stops, int32_t token) {
    for (size_t i = 0; i < stops->tokens.count; i++) {
        if (stops->tokens.items[i] == token) return true;
    }
    return false;
}

size_t stops_text_length(const Stops *stops, const Text *text) {
    size_t length = text->length;
    for (size_t i = 0; i < json_array_size(stops->texts); i++) {
        const json_t *stop = json_array_get(stops->texts, i);
        const char *found = memmem(text_string(text), text->length, json_string_value(stop),
                                   json_string_length(stop));
        if (found && (size_t)(found - text->data) < length) length = found - text->data;
    }
    return length;
}

static bool spells_a_stop(const Stops *stops, const Tokenizer *tokenizer, const int32_t *reply,
                          int length) {
    Text text = {0};
    tokenizer_decode(tokenizer, reply, length, &text);
    bool found = stops_text_length(stops, &text) < text.length;
    text_free(&text);
    return found;
}

int stops_cut(const Stops *stops, const Tokenizer *tokenizer, const int32_t *reply, int length) {
    for (int i = 0; i < length; i++) {
        if (stops_has_token(stops, reply[i])) length = i + 1;
    }
    for (int without = 0; json_array_size(stops->texts) > 0 && without + 1 < length;) {
        int middle = (without + length) / 2;
        *(spells_a_stop(stops, tokenizer, reply, middle) ? &length : &without) = middle;
    }
    return length;
}

void stops_free(Stops *stops) {
    json_decref(stops->texts);
    int_list_free(&stops->tokens);
}

const char *next_unapplied(const json_t *request, size_t *index) {
    static const struct {
        const char *name;
        double neutral; // where it is a number
    } settings[] = {
        {"repetition_penalty", 1},
        {"frequency_penalty", 0},
        {"presence_penalty", 0},
        {"min_p", 0},
        {"typical_p", 1},
        {"n", 1},
        {"best_of", 1},
        {"min_tokens", 0},
        {"min_new_tokens", 0},
        {"seed", -1},
        {"ignore_eos", 0},
        {"use_beam_search", 0},
        {"logit_bias", 0},
        {"bad_words", 0},
        {"allowed_token_ids", 0},
        {"response_format", 0},
        {"structured_outputs", 0},
        {"guided_json", 0},
        {"guided_regex", 0},
        {"guided_choice", 0},
        {"guided_grammar", 0},
        {"json_schema", 0},
        {"regex", 0},
        {"ebnf", 0},
        {"stop_regex", 0},
        {"suffix", 0},
        {"truncate_prompt_tokens", 0},
        {"continue_final_message", 0},
        {"reasoning_effort", 0},
        {"chat_template", 0},
    };
    while (*index < COUNT_OF(settings)) {
        size_t i = (*index)++;
        const json_t *value = field(sampling_of(request), settings[i].name);
        bool acts = json_is_number(value) ? json_number_value(value) != settings[i].neutral
                                          : json_is_true(value) || json_string_length(value) ||
                                                json_array_size(value) || json_object_size(value);
        if (acts) return settings[i].name;
    }
    return NULL;
}
