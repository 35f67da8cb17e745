#include "traces/tokenizer/normalizer.h"

#include "base/io/fields.h"
#include "base/io/reader.h"
#include "base/io/unicode.h"

#include <utf8proc.h>

enum { STRIP_LEFT = 1, STRIP_RIGHT = 2 };

static bool is_ascii(Bytes text) {
    char all = 0;
    for (size_t i = 0; i < text.length; i++) all |= text.data[i];
    return !(all & 0x80);
}

static bool to_normal_form(const NormalizerStep *step, Bytes text, Text *out, Error *err) {
    if (is_ascii(text)) {
        text_append_bytes(out, text.data, text.length);
        return true;
    }
    uint8_t *normal = NULL;
    utf8proc_ssize_t length =
        utf8proc_map((const uint8_t *)text.data, (utf8proc_ssize_t)text.length, &normal,
                     UTF8PROC_STABLE | step->options);
    if (length < 0) return error_input(err, "cannot normalize text: %s", utf8proc_errmsg(length));
    text_append_bytes(out, (const char *)normal, length);
    free(normal);
    return true;
}

static bool to_lower_case(const NormalizerStep *step, Bytes text, Text *out, Error *err) {
    enum { CAPITAL_I_WITH_DOT = 0x130, COMBINING_DOT = 0x307 }; // the one that becomes two
    (void)step, (void)err;
    for (const char *at = text.data, *end = at + text.length; at < end;) {
        int32_t character = utf8_next(&at, end);
        utf8_append(out, utf8proc_tolower(character));
        if (character == CAPITAL_I_WITH_DOT) utf8_append(out, COMBINING_DOT);
    }
    return true;
}

static bool strip(const NormalizerStep *step, Bytes text, Text *out, Error *err) {
    (void)err;
    const char *start = text.data, *end = start + text.length;
    if (step->options & STRIP_LEFT) start = utf8_skip_space(start, end);
    if (step->options & STRIP_RIGHT) end = utf8_skip_space_back(start, end);
    text_append_bytes(out, start, end - start);
    return true;
}

static bool prepend(const NormalizerStep *step, Bytes text, Text *out, Error *err) {
    (void)err;
    if (text.length > 0) text_append(out, step->content);
    text_append_bytes(out, text.data, text.length);
    return true;
}

typedef struct {
    const char *content;
    Text *out;
} Replacing;

static bool replace_segment(void *context, Bytes segment, bool is_match, Error *err) {
    Replacing *replacing = context;
    if (is_match) {
        text_append(replacing->out, replacing->content);
    } else {
        text_append_bytes(replacing->out, segment.data, segment.length);
    }
    return replacing->out->length <= MAX_RECORD_BYTES ||
           error_input(err, "the normalized text is longer than the limit of %d MiB",
                       MAX_RECORD_BYTES >> 20);
}

static bool replace(const NormalizerStep *step, Bytes text, Text *out, Error *err) {
    Replacing replacing = {.content = step->content, .out = out};
    return pattern_segments(step->pattern, text, replace_segment, &replacing, err);
}

static const struct {
    const char *type;
    NormalizerStep step;
} kinds[] = {
    {"NFC", {.apply = to_normal_form, .options = UTF8PROC_COMPOSE}},
    {"NFD", {.apply = to_normal_form, .options = UTF8PROC_DECOMPOSE}},
    {"NFKC", {.apply = to_normal_form, .options = UTF8PROC_COMPOSE | UTF8PROC_COMPAT}},
    {"NFKD", {.apply = to_normal_form, .options = UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT}},
    {"Lowercase", {.apply = to_lower_case}},
    {"Strip", {.apply = strip}},
    {"Prepend", {.apply = prepend}},
    {"Replace", {.apply = replace}},
};

static bool read_step(NormalizerStep *step, const json_t *definition, Error *err) {
    if (step->apply == strip) {
        step->options = STRIP_LEFT * json_is_true(field(definition, "strip_left")) |
                        STRIP_RIGHT * json_is_true(field(definition, "strip_right"));
    }
    const char *content_key = step->apply == prepend ? "prepend" : "content";
    step->content = string_copy(json_text_or(definition, content_key, ""));
    if (step->apply != replace) return true;
    step->pattern = pattern_from_json(field(definition, "pattern"), err);
    return step->pattern != NULL;
}

bool normalizer_read(Normalizer *normalizer, const json_t *definition, Error *err) {
    if (!definition) return true;
    const char *type = json_text_or(definition, "type", "");
    if (string_equals(type, "Sequence")) {
        const json_t *parts = field(definition, "normalizers");
        for (size_t i = 0; i < json_array_size(parts); i++) {
            if (!normalizer_read(normalizer, json_array_get(parts, i), err)) return false;
        }
        return true;
    }
    if (normalizer->count == MAX_TOKENIZER_STEPS) {
        return error_input(err, "more normalizers than the limit of %d", MAX_TOKENIZER_STEPS);
    }
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (!string_equals(type, kinds[i].type)) continue;
        normalizer->steps[normalizer->count] = kinds[i].step;
        return read_step(&normalizer->steps[normalizer->count++], definition, err);
    }
    return error_input(err, "the normalizer \"%s\" is not supported", type);
}

bool normalizer_apply(Normalizer *normalizer, Bytes *text, Error *err) {
    for (size_t i = 0; i < normalizer->count; i++) {
        const NormalizerStep *step = &normalizer->steps[i];
        Text *out = &normalizer->buffers[i % 2];
        text_clear(out);
        if (!step->apply(step, *text, out, err)) return false;
        *text = (Bytes){text_string(out), out->length};
    }
    return true;
}

void normalizer_free(Normalizer *normalizer) {
    for (size_t i = 0; i < normalizer->count; i++) {
        pattern_free(normalizer->steps[i].pattern);
        free(normalizer->steps[i].content);
    }
    text_free(&normalizer->buffers[0]);
    text_free(&normalizer->buffers[1]);
    normalizer->count = 0;
}
