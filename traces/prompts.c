#include "traces/prompts.h"

#include "base/io/cells.h"
#include "base/io/source.h"
#include "traces/chat/format.h"
#include "traces/format.h"
#include "traces/selection.h"

static void prompt_free(Prompt *prompt) {
    trace_free(&prompt->first);
    conversation_free(&prompt->conversation);
    json_decref(prompt->turns);
}

static const json_t *text_of(const json_t *record) {
    if (json_is_string(record)) return record;
    static const char *const names[] = {"prompt", "question", "problem", "text"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const json_t *value = column_value(record, names[i]);
        if (json_is_string(value)) return value;
    }
    return NULL;
}

static bool has_text(const json_t *record) {
    return text_of(record) != NULL;
}

static bool ask(Conversation *conversation, const json_t *question, Codec *codec, IntList *ids,
                Error *err) {
    return conversation_say(conversation, ROLE_USER, question, err) &&
           codec_chat_prompt(codec, conversation, conversation->count, ids, err);
}

static bool read_question(Prompt *prompt, json_t *turns, Codec *codec, IntList *ids, Error *err) {
    if (json_array_size(turns) > MAX_MESSAGES / 2) {
        return error_input(err, "more turns than the limit of %d", MAX_MESSAGES / 2);
    }
    for (size_t i = 0; i < json_array_size(turns); i++) {
        if (json_is_string(json_array_get(turns, i))) continue;
        return error_input(err, "turns[%zu] is not text", i);
    }
    prompt->turns = json_incref(turns);
    return ask(&prompt->conversation, json_array_get(turns, 0), codec, ids, err);
}

// The model answers the last message that is not a reply.
static bool read_chat(const json_t *record, Codec *codec, IntList *ids, Error *err) {
    Conversation chat = {0};
    bool ok = conversation_read(&chat, record, err);
    size_t count = chat.count;
    while (count > 0 && chat.messages[count - 1].role == ROLE_ASSISTANT) count--;
    ok = ok && (count > 0 || error_input(err, "the conversation has no message to answer")) &&
         codec_chat_prompt(codec, &chat, count, ids, err);
    conversation_free(&chat);
    return ok;
}

static bool read_tokens(Prompt *prompt, const json_t *record, const PromptOptions *options,
                        IntList *ids, Error *err) {
    Codec *codec = options->codec;
    json_t *turns = FIRST_FIELD(record, "turns", "prompt");
    const json_t *text = text_of(record);
    if (request_ids_key(record)) return field_ints(record, request_ids_key(record), ids, err);
    if (record_messages(record)) return read_chat(record, codec, ids, err);
    if (json_is_array(turns)) return read_question(prompt, turns, codec, ids, err);
    if (!text) {
        return error_input(err, "no prompt here: expected turns, messages, conversations, prompt, "
                                "question, problem, text or prompt_token_ids");
    }
    if (json_string_length(text) == 0) return true;
    return options->as_chat ? ask(&prompt->conversation, text, codec, ids, err)
                            : codec_text(codec, text, true, ids, err);
}

static bool read_prompt(Prompt *prompt, const json_t *record, const PromptOptions *options,
                        Error *err) {
    const json_t *body = json_is_object(field(record, "body")) ? field(record, "body") : record;
    IntList ids = {0};
    bool ok = read_tokens(prompt, body, options, &ids, err) &&
              trace_set_tokens(&prompt->first, &ids, ids.count, err) &&
              request_names(record, &prompt->first, err) &&
              request_sampling(body, &prompt->first, err);
    int_list_free(&ids);
    if (!prompt->first.category) {
        prompt->first.category = string_copy(options->category ? options->category : "");
    }
    return ok;
}

static bool read_prompts(PromptSet *prompts, Source *source, const PromptOptions *options,
                         Selection *selection, Error *err) {
    IdFilter ids = {0};
    bool ok = true;
    json_t *record;
    for (size_t number = 1; ok && source_next(source, &record, err); number++) {
        Prompt prompt = {.first = trace_empty()};
        Trace *first = &prompt.first;
        first->line = source->reader.line;
        ok = read_prompt(&prompt, record, options, err);
        json_decref(record);
        if (!first->id) first->id = string_format("%zu", number);
        trace_name(first, first->id, 0, &ids);
        ok = (ok && selection_note(selection, first, err)) || reader_blame(&source->reader, err);
        if (ok && selection_keeps(selection, first)) {
            prompts->items =
                grow(prompts->items, &prompts->capacity, prompts->count + 1, sizeof prompt);
            prompts->items[prompts->count++] = prompt;
        } else {
            prompt_free(&prompt);
        }
    }
    id_filter_free(&ids);
    return ok && !source->reader.failed;
}

static void keep_sample(PromptSet *prompts, const Selection *selection) {
    bool *drawn = selection_draw(selection);
    size_t kept = 0;
    for (size_t i = 0; i < prompts->count; i++) {
        if (drawn[i]) {
            prompts->items[kept++] = prompts->items[i];
        } else {
            prompt_free(&prompts->items[i]);
        }
    }
    prompts->count = kept;
    free(drawn);
}

bool prompts_load(PromptSet *prompts, const char *path, const PromptOptions *options, Error *err) {
    Source source;
    Selection selection = selection_start(options->filter);
    *prompts = (PromptSet){0};
    bool ok = source_open(&source, path, has_text, true, err) &&
              read_prompts(prompts, &source, options, &selection, err);
    if (ok) prompts->name = string_copy(source.reader.stream.name);
    if (ok && json_object_size(selection.first_lines) == 0) {
        ok = error_input(err, "%s has no prompts", prompts->name);
    }
    ok = ok && (selection_check(&selection, err) || error_prefix(err, "%s", prompts->name));
    if (ok && selection.filter->sample_traces) keep_sample(prompts, &selection);
    selection_free(&selection);
    source_close(&source);
    return ok;
}

void prompts_free(PromptSet *prompts) {
    for (size_t i = 0; i < prompts->count; i++) prompt_free(&prompts->items[i]);
    free(prompts->items);
    free(prompts->name);
    *prompts = (PromptSet){0};
}

int prompt_turn_count(const Prompt *prompt) {
    return prompt->turns ? (int)json_array_size(prompt->turns) : 1;
}

// As through a server: the reply goes back as text, with its reasoning set apart.
static void add_reply(Conversation *conversation, const IntList *reply, const Codec *codec) {
    Message written = {0};
    tokenizer_decode(codec->tokenizer, reply->items, reply->count, &written.content);
    Thought thought = thought_of(&written);
    Bytes answer = thought.answer;
    // The space of "Assistant: " belongs to the format, which will put it back.
    if (codec->chat.affixes && answer.length > 0 && answer.data[0] == ' ')
        answer = (Bytes){answer.data + 1, answer.length - 1};
    Message *message = conversation_add(conversation, ROLE_ASSISTANT);
    append_span(&message->reasoning, thought.reasoning);
    append_span(&message->content, answer);
    message_free(&written);
}

bool prompt_turn(Prompt *prompt, int turn, const IntList *reply, Codec *codec, IntList *ids,
                 Error *err) {
    if (turn == 0) {
        int_list_append(ids, prompt->first.tokens, prompt->first.length);
        return true;
    }
    add_reply(&prompt->conversation, reply, codec);
    return ask(&prompt->conversation, json_array_get(prompt->turns, turn), codec, ids, err);
}
