#include "traces/tokenizer/splitter.h"

#include "base/hash.h"

#include <string.h>

// The pattern that ByteLevel has built in, which is GPT-2's.
#define BYTE_LEVEL_WORDS                                                                           \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

bool splitter_add(Splitter *splitter, const char *expression, SplitBehavior behavior, Error *err) {
    SplitStep *step = &splitter->steps[splitter->count++];
    *step = (SplitStep){.behavior = behavior};
    return !expression || (step->pattern = pattern_new(expression, err)) != NULL;
}

static bool read_behavior(const json_t *definition, SplitBehavior *behavior, Error *err) {
    static const char *const names[] = {
        [SPLIT_ISOLATED] = "Isolated",
        [SPLIT_REMOVED] = "Removed",
        [SPLIT_MERGED_WITH_PREVIOUS] = "MergedWithPrevious",
        [SPLIT_MERGED_WITH_NEXT] = "MergedWithNext",
        [SPLIT_CONTIGUOUS] = "Contiguous",
    };
    const char *name = json_text_or(definition, "behavior", names[SPLIT_ISOLATED]);
    for (*behavior = 0; *behavior < COUNT_OF(names); ++*behavior) {
        if (string_equals(name, names[*behavior])) return true;
    }
    return error_input(err, "the split behavior \"%s\" is not supported", name);
}

static bool read_step(Splitter *splitter, const char *type, const json_t *definition, Error *err) {
    SplitStep *step = &splitter->steps[splitter->count];
    SplitBehavior behavior;
    if (!read_behavior(definition, &behavior, err)) return false;
    if (string_equals(type, "Split")) {
        splitter->count++;
        *step = (SplitStep){.pattern = pattern_from_json(field(definition, "pattern"), err),
                            .behavior = behavior,
                            .invert = json_is_true(field(definition, "invert"))};
        return step->pattern != NULL;
    }
    if (string_equals(type, "ByteLevel")) {
        bool splits = !json_is_false(field(definition, "use_regex"));
        bool ok = splitter_add(splitter, splits ? BYTE_LEVEL_WORDS : NULL, SPLIT_ISOLATED, err);
        step->prefix_space = json_is_true(field(definition, "add_prefix_space"));
        splitter->byte_level = true;
        return ok;
    }
    if (string_equals(type, "Digits")) {
        bool singly = json_is_true(field(definition, "individual_digits"));
        return splitter_add(splitter, singly ? "\\p{N}" : "\\p{N}+", SPLIT_ISOLATED, err);
    }
    if (string_equals(type, "Punctuation")) {
        return splitter_add(splitter, "[\\p{P}$+<=>^`|~]", behavior, err);
    }
    return error_input(err, "the pre-tokenizer \"%s\" is not supported", type);
}

bool splitter_read(Splitter *splitter, const json_t *definition, Error *err) {
    if (!definition) return true;
    const char *type = json_text_or(definition, "type", "");
    if (string_equals(type, "Sequence")) {
        const json_t *parts = field(definition, "pretokenizers");
        size_t read = 0;
        while (read < json_array_size(parts) &&
               splitter_read(splitter, json_array_get(parts, read), err)) {
            read++;
        }
        return read == json_array_size(parts);
    }
    if (splitter->byte_level) {
        return error_input(err, "the pre-tokenizer \"%s\" after ByteLevel is not supported", type);
    }
    if (splitter->count == MAX_TOKENIZER_STEPS) {
        return error_input(err, "more pre-tokenizers than the limit of %d", MAX_TOKENIZER_STEPS);
    }
    return read_step(splitter, type, definition, err);
}

// One step's work on one piece.
typedef struct {
    Splitter *splitter;
    size_t step;
    Bpe *bpe;
    IntList *ids;
    Bytes pending; // waits to see whether the next segment joins it
    bool after_match;
} SplitState;

static bool cut_piece(SplitState cut, Bytes piece, Error *err);

enum { MEMO_COUNT = 1 << 15, MEMO_BYTES = 21, MEMO_IDS = 10 }; // one cache line each

typedef struct Memo {
    uint8_t step, length, id_count;
    char piece[MEMO_BYTES];
    int32_t ids[MEMO_IDS];
} Memo;

// Words repeat, and one that was met skips the remaining patterns as well as BPE.
static bool cut_or_recall(SplitState cut, Bytes piece, Error *err) {
    if (piece.length > MEMO_BYTES) return cut_piece(cut, piece, err);
    Memo *memo =
        &cut.splitter->memos[(hash_bytes(piece.data, piece.length) + cut.step) % MEMO_COUNT];
    if (memo->step == cut.step && memo->length == piece.length &&
        memcmp(memo->piece, piece.data, piece.length) == 0) {
        for (int i = 0; i < memo->id_count; i++) int_list_add(cut.ids, memo->ids[i]);
        return true;
    }
    size_t first = cut.ids->count;
    if (!cut_piece(cut, piece, err)) return false;
    size_t count = cut.ids->count - first;
    if (count > MEMO_IDS) return true;
    *memo = (Memo){.step = cut.step, .length = piece.length, .id_count = count};
    memcpy(memo->piece, piece.data, piece.length);
    for (size_t i = 0; i < count; i++) memo->ids[i] = cut.ids->items[first + i];
    return true;
}

static bool pass_on(SplitState *cut, Error *err) {
    SplitState next = {
        .splitter = cut->splitter, .step = cut->step + 1, .bpe = cut->bpe, .ids = cut->ids};
    return cut->pending.length == 0 || cut_or_recall(next, cut->pending, err);
}

static bool joins(SplitBehavior behavior, bool after_match, bool is_match) {
    switch (behavior) {
    case SPLIT_MERGED_WITH_PREVIOUS: return is_match && !after_match;
    case SPLIT_MERGED_WITH_NEXT: return after_match && !is_match;
    case SPLIT_CONTIGUOUS: return is_match == after_match;
    default: return false;
    }
}

static bool take_segment(void *context, Bytes segment, bool is_match, Error *err) {
    SplitState *cut = context;
    const SplitStep *step = &cut->splitter->steps[cut->step];
    is_match ^= step->invert;
    if (joins(step->behavior, cut->after_match, is_match)) {
        cut->pending.length += segment.length;
    } else {
        if (!pass_on(cut, err)) return false;
        cut->pending = segment;
        if (is_match && step->behavior == SPLIT_REMOVED) cut->pending.length = 0;
    }
    cut->after_match = is_match;
    return true;
}

static bool cut_piece(SplitState cut, Bytes piece, Error *err) {
    Splitter *splitter = cut.splitter;
    if (cut.step == splitter->count) {
        bpe_encode(cut.bpe, piece, cut.ids);
        return true;
    }
    const SplitStep *step = &splitter->steps[cut.step];
    if (step->prefix_space && piece.data[0] != ' ') {
        text_clear(&splitter->spaced);
        text_append(&splitter->spaced, " ");
        text_append_bytes(&splitter->spaced, piece.data, piece.length);
        piece = (Bytes){splitter->spaced.data, splitter->spaced.length};
    }
    cut.pending = (Bytes){piece.data, step->pattern ? 0 : piece.length};
    if (step->pattern && !pattern_segments(step->pattern, piece, take_segment, &cut, err)) {
        return false;
    }
    return pass_on(&cut, err);
}

bool splitter_encode(Splitter *splitter, Bytes text, Bpe *bpe, IntList *ids, Error *err) {
    if (!splitter->memos) splitter->memos = NEW(Memo, MEMO_COUNT);
    SplitState cut = {.splitter = splitter, .bpe = bpe, .ids = ids};
    return text.length == 0 || cut_piece(cut, text, err);
}

void splitter_free(Splitter *splitter) {
    for (size_t i = 0; i < splitter->count; i++) pattern_free(splitter->steps[i].pattern);
    text_free(&splitter->spaced);
    free(splitter->memos);
    *splitter = (Splitter){0};
}
