#include "traces/record/prompts.h"

#include "base/io/source.h"
#include "traces/chat/format.h"
#include "traces/format.h"
#include "traces/selection.h"

static void prompt_free(Prompt *prompt) {
    trace_free(&prompt->first);
    conversation_free(&prompt->conversation);
    json_decref(prompt->text);
    json_decref(prompt->turns);
    stops_free(&prompt->stops);
}

static json_t *text_of(const json_t *record) {
    if (json_is_string(record)) return (json_t *)record;
    static const char *const names[] = {"prompt", "question", "problem", "text"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (json_is_string(field(record, names[i]))) return field(record, names[i]);
    }
    return NULL;
}

static bool has_prompt(const json_t *columns) {
    json_t *record = request_respell(columns, 0, NULL);
    bool found = text_of(record) ||
                 FIELD_AMONG(record, "instruction", "turns", "messages", "prompt_token_ids");
    json_decref(record);
    return found;
}

static bool read_question(Prompt *prompt, json_t *turns, Error *err) {
    if (json_array_size(turns) > MAX_MESSAGES / 2) {
        return error_input(err, "more turns than the limit of %d", MAX_MESSAGES / 2);
    }
    for (size_t i = 0; i < json_array_size(turns); i++) {
        if (json_is_string(json_array_get(turns, i))) continue;
        return error_input(err, "turns[%zu] is not text", i);
    }
    prompt->turns = json_incref(turns);
    return conversation_say(&prompt->conversation, ROLE_USER, json_array_get(turns, 0), err);
}

static void drop_last(Conversation *chat) {
    message_free(&chat->messages[--chat->count]);
}

static size_t closing_user_messages(const Conversation *chat) {
    size_t count = 0;
    while (count < chat->count && chat->messages[chat->count - 1 - count].role == ROLE_USER)
        count++;
    return count;
}

// The model answers the last message that is not a reply. A benchmark lists its user's turns with
// no replies between them, but to a server such messages are one request.
static bool read_chat(Prompt *prompt, const json_t *record, Error *err) {
    Conversation *chat = &prompt->conversation;
    if (!conversation_read(chat, record, err)) return false;
    while (chat->count > 0 && chat->messages[chat->count - 1].role == ROLE_ASSISTANT)
        drop_last(chat);
    if (chat->count == 0) return error_input(err, "the conversation has no message to answer");
    const json_t *multiturn = FIRST_FIELD(record, "multiturn", "multi_turn");
    size_t count = closing_user_messages(chat);
    if (count < 2 || !(multiturn ? json_is_true(multiturn) : field(record, "question_id") != NULL))
        return true;
    json_t *turns = json_array();
    for (size_t i = chat->count - count; i < chat->count; i++) {
        const Text *said = &chat->messages[i].content;
        json_array_append_new(turns, json_stringn(text_string(said), said->length));
    }
    while (count-- > 0) drop_last(chat);
    bool ok = read_question(prompt, turns, err);
    json_decref(turns);
    return ok;
}

static bool read_contents(Prompt *prompt, const json_t *record, bool as_chat, IntList *ids,
                          Error *err) {
    json_t *turns = FIRST_FIELD(record, "turns", "prompt"), *text = text_of(record);
    const char *key = request_ids_key(record);
    if (key)
        return field_ints(record, key, ids, err) &&
               (ids->count || error_input(err, "the prompt is empty"));
    if (record_messages(record) || record_is_instruction(record))
        return read_chat(prompt, record, err);
    if (!json_is_array(turns) && !text) {
        return error_input(err, "no prompt here: expected turns, messages, conversations, prompt, "
                                "question, problem, instruction, text or prompt_token_ids");
    }
    if (json_is_array(turns)) return read_question(prompt, turns, err);
    if (json_string_length(text) == 0) return error_input(err, "the prompt is empty");
    if (as_chat) return conversation_say(&prompt->conversation, ROLE_USER, text, err);
    prompt->text = json_incref(text);
    return true;
}

static bool tokenize(Prompt *prompt, const PromptOptions *options, IntList *ids, Error *err) {
    Codec *codec = options->codec;
    const Conversation *chat = &prompt->conversation;
    if (json_array_size(prompt->stops.texts) > 0 && !codec_tokenizer(codec, err)) return false;
    if (ids->count > 0) return true;
    bool ok = prompt->text ? codec_text(codec, prompt->text, true, ids, err)
                           : codec_chat_prompt(codec, chat, chat->count, ids, err);
    if (!ok || options->ignore_end) return ok;
    stops_add(&prompt->stops, codec->tokenizer, tokenizer_notes(codec->tokenizer)->end_token);
    if (!prompt->text) stops_add(&prompt->stops, codec->tokenizer, chat_end(&codec->chat, false));
    if (chat->tools) stops_add(&prompt->stops, codec->tokenizer, chat_end(&codec->chat, true));
    return true;
}

static void note_unapplied(PromptSet *prompts, const Prompt *prompt, const json_t *body,
                           const Codec *codec) {
    json_t *lines = json_object();
    int64_t line = (int64_t)prompt->first.line;
    size_t index = 0;
    for (const char *name; (name = next_unapplied(body, &index));) json_put_int(lines, name, line);
    if (prompt->conversation.variables && codec && !codec->chat.templates)
        json_put_int(lines, "chat_template_kwargs", line);
    json_object_update_missing(prompts->unapplied, lines);
    json_decref(lines);
    if (!prompts->unanswered_line && closing_user_messages(&prompt->conversation) > 1)
        prompts->unanswered_line = prompt->first.line;
}

static bool read_prompt(PromptSet *prompts, Prompt *prompt, const json_t *record,
                        const PromptOptions *options, Error *err) {
    const json_t *body = json_is_object(field(record, "body")) ? field(record, "body") : record;
    IntList ids = {0};
    bool ok = read_contents(prompt, body, options->as_chat, &ids, err) &&
              stops_read(&prompt->stops, body, err) &&
              (!options->codec || tokenize(prompt, options, &ids, err)) &&
              ((!options->codec && !ids.count) ||
               trace_set_tokens(&prompt->first, &ids, ids.count, err)) &&
              request_names(record, &prompt->first, err) &&
              request_sampling(body, &prompt->first, err);
    int_list_free(&ids);
    if (!prompt->first.category) {
        prompt->first.category = string_copy(options->category ? options->category : "");
    }
    note_unapplied(prompts, prompt, body, options->codec);
    Text json = {0};
    append_json(&json, record, true);
    prompt->record = digest_of(json.data, json.length);
    text_free(&json);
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
        json_t *respelt = request_respell(record, source->csv.delimiter, err);
        ok = respelt && read_prompt(prompts, &prompt, respelt, options, err);
        json_decref(respelt);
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
    *prompts = (PromptSet){.unapplied = json_object()};
    bool ok = source_open(&source, path, has_prompt, true, err) &&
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
    json_decref(prompts->unapplied);
    *prompts = (PromptSet){0};
}

int prompt_turn_count(const Prompt *prompt) {
    return prompt->turns ? (int)json_array_size(prompt->turns) : 1;
}

// As through a server: the reply goes back as text, with its reasoning set apart.
static void add_reply(Prompt *prompt, const IntList *reply, const Codec *codec) {
    Message written = {0};
    bool stopped =
        reply->count > 0 && stops_has_token(&prompt->stops, reply->items[reply->count - 1]);
    tokenizer_decode(codec->tokenizer, reply->items, reply->count - stopped, &written.content);
    written.content.length = stops_text_length(&prompt->stops, &written.content);
    Thought thought = thought_of(&written);
    Bytes answer = thought.answer;
    // The space of "Assistant: " belongs to the format, which will put it back.
    if (codec->chat.space_before_reply && answer.length > 0 && answer.data[0] == ' ')
        answer = (Bytes){answer.data + 1, answer.length - 1};
    Message *message = conversation_add(&prompt->conversation, ROLE_ASSISTANT);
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
    Conversation *chat = &prompt->conversation;
    add_reply(prompt, reply, codec);
    return conversation_say(chat, ROLE_USER, json_array_get(prompt->turns, turn), err) &&
           codec_chat_prompt(codec, chat, chat->count, ids, err);
}
