#include "traces/record/remote.h"

#include "base/file.h"
#include "base/io/writer.h"
#include "traces/format.h"

#include <string.h>
#include <unistd.h>

#define BEFORE "# specsim scrape: before\n"
#define AFTER "# specsim scrape: after\n"

// A server that refuses so many prompts and answers none will refuse the rest too.
enum { HOPELESS_REFUSALS = 32 };

typedef enum { PROMPT_WAITING, PROMPT_RESUMED, PROMPT_SAVED } PromptState;

// One prompt on its way through its turns.
typedef struct {
    Prompt *prompt;
    TraceSet turns; // finished
    Trace trace;    // of the turn under way
    IntList ids;    // its prompt, where that is tokenized here
    HttpCall call;
} Dialogue;

typedef struct {
    Remote *remote;
    Recording *recording;
    PromptState *states;
    size_t next, done;
} Session;

static void dialogue_free(Dialogue *dialogue) {
    traces_free(&dialogue->turns);
    trace_free(&dialogue->trace);
    int_list_free(&dialogue->ids);
    http_call_free(&dialogue->call);
    free(dialogue);
}

static bool read_ids(const Recording *recording, Dialogue *dialogue, Error *err) {
    int turn = (int)dialogue->turns.count;
    dialogue->ids.count = 0;
    if (turn > 0 && !recording->codec) {
        Prompt *prompt = dialogue->prompt;
        return conversation_say(&prompt->conversation, ROLE_USER,
                                json_array_get(prompt->turns, turn), err);
    }
    IntList reply = {0};
    if (turn > 0) {
        const Trace *last = &dialogue->turns.items[turn - 1];
        reply = (IntList){.items = last->tokens + last->prompt_length,
                          .count = last->length - last->prompt_length};
        // One that ended before its limit, and not at a text, has an end token of the server's.
        reply.count -=
            (int)reply.count < recording_room(recording, dialogue->prompt, last->prompt_length) &&
            json_array_size(dialogue->prompt->stops.texts) == 0;
    }
    return prompt_turn(dialogue->prompt, turn, &reply, recording->codec, &dialogue->ids, err);
}

static bool save(Session *session, const Dialogue *dialogue, Error *err) {
    const Recording *recording = session->recording;
    char *path = recording_chunk_path(recording, dialogue->prompt, 1);
    bool ok = traces_save(&dialogue->turns, path, err);
    if (ok) session->states[dialogue->prompt - recording->prompts.items] = PROMPT_SAVED;
    session->remote->saved += ok;
    free(path);
    return ok;
}

// Sends the next turn, or else saves the dialogue. `*sent` says which.
static bool go_on(Session *session, Dialogue *dialogue, bool *sent, Error *err) {
    const Recording *recording = session->recording;
    Remote *remote = session->remote;
    int turn = (int)dialogue->turns.count;
    if (turn == prompt_turn_count(dialogue->prompt)) return save(session, dialogue, err);
    if (!read_ids(recording, dialogue, err)) return false;
    int room = recording_room(recording, dialogue->prompt, dialogue->ids.count);
    if (room == 0) return save(session, dialogue, err);
    dialogue->trace = recording_start_trace(recording, dialogue->prompt, turn);
    http_call_free(&dialogue->call);
    dialogue->call.owner = dialogue;
    server_ask(&remote->server, &remote->sampling, dialogue->prompt, &dialogue->trace,
               &dialogue->ids, room, &dialogue->call);
    http_start(remote->server.http, &dialogue->call);
    *sent = true;
    return true;
}

static bool note_refusal(Session *session, const Dialogue *dialogue, Error *err) {
    Remote *remote = session->remote;
    if (remote->refused++ == 0) {
        http_explain(remote->server.http, &dialogue->call, &remote->first_refusal);
        error_add_place(&remote->first_refusal, "%s:%zu", session->recording->prompts.name,
                        dialogue->trace.line);
    }
    return remote->saved > 0 || remote->refused < HOPELESS_REFUSALS ||
           http_explain(remote->server.http, &dialogue->call, err);
}

// Takes a dialogue one step, from its start or from an answer, and frees it where it ends.
static bool advance(Session *session, Dialogue *dialogue, bool may_send, Error *err) {
    const Endpoint *server = &session->remote->server;
    const HttpCall *call = &dialogue->call;
    Prompt *prompt = dialogue->prompt;
    bool ok = true, sent = false,
         refused = call->status == 400 || call->status == 413 || call->status == 422;
    if (refused) {
        // A later turn is refused for the length of the earlier ones, which stand.
        ok = note_refusal(session, dialogue, err) &&
             (dialogue->turns.count == 0 || save(session, dialogue, err));
    } else if (call->route && (call->failure.length || call->status != 200)) {
        ok = http_explain(server->http, call, err);
    } else if (call->route) {
        Conversation *chat =
            prompt->turns && !session->recording->codec ? &prompt->conversation : NULL;
        ok = server_read_answer(server, call, &dialogue->ids, &dialogue->trace, chat, err);
        traces_add(&dialogue->turns, &dialogue->trace);
    }
    bool is_whole = dialogue->turns.count == (size_t)prompt_turn_count(prompt);
    if (ok && !refused && (may_send || is_whole)) ok = go_on(session, dialogue, &sent, err);
    if (sent) return true;
    session->done++;
    dialogue_free(dialogue);
    return ok || error_prefix(err, "%s:%zu", session->recording->prompts.name, prompt->first.line);
}

// After a failure nothing more is sent, but the answers that are on their way are saved.
static bool send_all(Session *session, Error *err) {
    Remote *remote = session->remote;
    PromptSet *prompts = &session->recording->prompts;
    bool ok = true;
    for (;;) {
        if (ok && session->next < prompts->count &&
            session->next - session->done < (size_t)remote->concurrency) {
            size_t index = session->next++;
            if (session->states[index] == PROMPT_RESUMED) {
                session->done++;
                continue;
            }
            Dialogue *dialogue = NEW(Dialogue, 1);
            dialogue->prompt = &prompts->items[index];
            ok = advance(session, dialogue, true, err);
            continue;
        }
        if (!ok) http_stop_retrying(remote->server.http);
        if (remote->progress)
            remote->progress((double)session->done / (double)prompts->count, "recording");
        HttpCall *call = http_wait(remote->server.http);
        if (!call) return ok;
        Error later;
        ok = advance(session, call->owner, ok, ok ? err : &later) && ok;
    }
}

// Scrapes are kept with the chunks. An attempt that was killed has no second one, so the next
// attempt's first closes it.
static bool add_scrape(Remote *remote, const char *path, Text *scrapes, bool is_before,
                       Error *err) {
    const char *last = NULL;
    for (const char *at = text_string(scrapes); (at = strstr(at, BEFORE)); at++) last = at;
    bool is_open = last && !strstr(last, AFTER);
    Text now = {0};
    bool found = (is_before || is_open) && server_scrape(&remote->server, &now);
    if (found && is_open) text_printf(scrapes, AFTER "%s", now.data);
    if (found && is_before) text_printf(scrapes, BEFORE "%s", now.data);
    // Only the last tells, as a series may appear with the first request.
    remote->scraped = found && strstr(now.data, "spec_");
    text_free(&now);
    return !found || file_write(path, scrapes->data, scrapes->length, err);
}

// Scrapes of an earlier recording under this name would be taken for this one's.
static bool publish_scrapes(Remote *remote, const char *output, const Text *scrapes, Error *err) {
    if (writer_is_in_place(output)) return true;
    char *path = string_format("%s" METRICS_SUFFIX, output);
    Text old = {0};
    Error unused;
    file_read(path, strlen(BEFORE), &old, &unused);
    if (!remote->scraped && string_starts_with(text_string(&old), BEFORE)) unlink(path);
    bool ok = !remote->scraped || file_write(path, scrapes->data, scrapes->length, err);
    remote->metrics_written = remote->scraped;
    text_free(&old);
    free(path);
    return ok;
}

static bool collect(const Session *session, Error *err) {
    Recording *recording = session->recording;
    for (size_t i = 0; i < recording->prompts.count; i++) {
        PromptState state = session->states[i];
        if (state == PROMPT_WAITING) continue;
        if (!recording_collect(recording, &recording->prompts.items[i], 1, state == PROMPT_RESUMED,
                               err))
            return false;
    }
    if (recording->traces.count == 0) *err = session->remote->first_refusal;
    return recording->traces.count > 0;
}

bool remote_record(Remote *remote, Recording *recording, Error *err) {
    if (!recording_open(recording, err) || !folder_create(recording->folder, err)) return false;
    Session session = {.remote = remote,
                       .recording = recording,
                       .states = NEW(PromptState, recording->prompts.count)};
    for (size_t i = 0; i < recording->prompts.count; i++) {
        char *path = recording_chunk_path(recording, &recording->prompts.items[i], 1);
        if (file_exists(path)) session.states[i] = PROMPT_RESUMED;
        remote->saved += session.states[i] == PROMPT_RESUMED;
        free(path);
    }
    char *path = string_format("%s/%s" METRICS_SUFFIX, recording->folder, recording->identity.hex);
    Text scrapes = {0};
    bool resumes = remote->saved > 0;
    bool ok = (!resumes || !file_exists(path) || file_read(path, SIZE_MAX, &scrapes, err)) &&
              add_scrape(remote, path, &scrapes, true, err) && send_all(&session, err) &&
              add_scrape(remote, path, &scrapes, false, err) && collect(&session, err) &&
              traces_save(&recording->traces, recording->output, err) &&
              publish_scrapes(remote, recording->output, &scrapes, err);
    remote->overcounted = resumes || remote->refused > 0 || http_repeats(remote->server.http) > 0;
    if (ok && remote->refused == 0) recording_remove_chunks(recording);
    if (remote->saved == 0) unlink(path);
    rmdir(recording->folder); // where it is empty
    text_free(&scrapes);
    free(path);
    free(session.states);
    return ok;
}
