#include "traces/record/server.h"

#include "base/random.h"
#include "traces/engine_counts.h"
#include "traces/format.h"
#include "traces/import/chunks.h"
#include "traces/import/generation.h"

#include <math.h>
#include <string.h>

#define VLLM_ROUNDS "--per-request-spec-decode-metrics detailed"

static const ServerKind kinds[] = {
    {.name = "vllm",
     .for_counts = "start vLLM with --speculative-config and " VLLM_ROUNDS,
     .for_rounds = "start vLLM with " VLLM_ROUNDS,
     .for_metrics = "start vLLM with --speculative-config, and without --disable-log-stats"},
    {.name = "sglang",
     .for_counts = "start SGLang with --speculative-algorithm, in a release that has "
                   "return_spec_tokens_details",
     .for_metrics = "start SGLang with --enable-metrics"},
    {.for_counts = "vLLM needs " VLLM_ROUNDS ", and SGLang --speculative-algorithm",
     .for_rounds = "vLLM gives them with " VLLM_ROUNDS,
     .for_metrics = "SGLang needs --enable-metrics, and vLLM no --disable-log-stats"},
};

static HttpCall get(const Endpoint *server, const char *route) {
    HttpCall call = {.route = route};
    http_start(server->http, &call);
    http_wait(server->http);
    return call;
}

static json_t *json_of(const HttpCall *call) {
    return call->status == 200
               ? json_loadb(text_string(&call->body), call->body.length, JSON_ALLOW_NUL, NULL)
               : NULL;
}

static bool choose_model(Endpoint *server, const json_t *cards, const char *model, bool is_a_guess,
                         Error *err) {
    const json_t *chosen = !model || is_a_guess ? json_array_get(cards, 0) : NULL;
    for (size_t i = 0; model && i < json_array_size(cards); i++) {
        const json_t *card = json_array_get(cards, i);
        if (string_equals(json_text_or(card, "id", ""), model)) chosen = card;
    }
    if (!chosen && json_array_size(cards) > 0) {
        return error_input(err, "%s serves no model '%s'; its first is '%.200s'",
                           http_root(server->http), model,
                           json_text_or(json_array_get(cards, 0), "id", ""));
    }
    model = json_text_or(chosen, "id", model);
    if (model) server->model = string_copy(model);
    int64_t context = json_int_or(chosen, "max_model_len", 0);
    server->context = context > 0 && context < MAX_TRACE_TOKENS ? (int)context : MAX_TRACE_TOKENS;
    server->kind = kinds;
    while (server->kind->name &&
           !string_equals(server->kind->name, json_text_or(chosen, "owned_by", "")))
        server->kind++;
    if (server->kind->name) json_put_text(server->report, "engine", server->kind->name);
    return true;
}

// Only these, as the rest may hold the server's key.
static void read_sglang_settings(Endpoint *server) {
    static const char *const wanted[] = {"speculative_algorithm", "speculative_num_steps",
                                         "speculative_eagle_topk", "speculative_num_draft_tokens",
                                         "speculative_adaptive"};
    HttpCall call = get(server, "/server_info");
    json_t *info = json_of(&call), *settings = json_object();
    for (size_t i = 0; i < COUNT_OF(wanted); i++)
        json_object_set(settings, wanted[i], field(info, wanted[i]));
    if (json_object_size(settings) > 0)
        json_object_set(server->report, "engine_settings", settings);
    const char *dtype = json_text_or(info, "dtype", "auto");
    if (!string_equals(dtype, "auto")) json_put_text(server->report, "engine_dtype", dtype);
    json_decref(settings);
    json_decref(info);
    http_call_free(&call);
}

bool server_open(Endpoint *server, const HttpOptions *options, const char *model, bool is_a_guess,
                 Error *err) {
    *server = (Endpoint){.http = http_open(options, err), .report = json_object()};
    if (!server->http) return false;
    HttpCall call = get(server, "/v1/models");
    json_t *list = json_of(&call);
    // A gateway may pass nothing but completions.
    bool ok = call.status && call.status != 401 && (call.status != 200 || !call.failure.length)
                  ? choose_model(server, field(list, "data"), model, is_a_guess, err)
                  : http_explain(server->http, &call, err);
    if (ok && string_equals(server->kind->name, "sglang")) read_sglang_settings(server);
    json_decref(list);
    http_call_free(&call);
    return ok;
}

void server_close(Endpoint *server) {
    http_close(server->http);
    json_decref(server->report);
    free(server->model);
}

bool server_scrape(const Endpoint *server, Text *out) {
    HttpCall call = get(server, "/metrics");
    bool found = call.status == 200 && !call.failure.length;
    const char *body = text_string(&call.body);
    if (found) text_printf(out, "%s%s", body, string_ends_with(body, "\n") ? "" : "\n");
    http_call_free(&call);
    return found;
}

// A whole response, or the events of one where a gateway streams it unasked. NULL if it is broken.
static json_t *response_of(const HttpCall *call) {
    json_t *whole = json_of(call);
    if (whole) return whole;
    json_t *joined = json_object();
    bool ok = true;
    for (const char *line = text_string(&call->body), *end; ok && *line;
         line = end + (*end != '\0')) {
        end = strchrnul(line, '\n');
        if (!string_starts_with(line, "data:") || !memchr(line, '{', end - line)) continue;
        line += strlen("data:");
        json_t *chunk = json_loadb(line, end - line, JSON_ALLOW_NUL, NULL);
        ok = chunk != NULL;
        chunks_add(joined, chunk);
        json_decref(chunk);
    }
    chunks_end(joined);
    if (ok && response_is_finished(joined) && field(joined, "usage")) return joined;
    json_decref(joined);
    return NULL;
}

static const char *flaw_of(HttpCall *call) {
    json_t *response = response_of(call);
    const json_t *choice = json_array_get(field(response, "choices"), 0);
    const char *reason = json_text_or(choice, "finish_reason", ""), *flaw = NULL;
    size_t ids = json_array_size(FIRST_FIELD(choice, "token_ids", "response_token_ids"));
    if (!response) {
        flaw = "the response is cut short, or not JSON";
    } else if (!choice || field(response, "error")) {
        flaw = "the response is not a completion";
    } else if (string_equals(reason, "abort") || string_equals(reason, "error")) {
        flaw = "the server gave the request up";
    } else if (ids > 0 &&
               (int64_t)ids < json_int_or(field(response, "usage"), "completion_tokens", 0)) {
        flaw = "the response lacks some of its tokens";
    }
    json_decref(response);
    return flaw;
}

static json_t *json_of_ints(const IntList *list) {
    json_t *array = json_array();
    for (size_t i = 0; i < list->count; i++)
        json_array_append_new(array, json_integer(list->items[i]));
    return array;
}

static void put_chat(json_t *request, const Conversation *chat, Thinking thinking) {
    json_t *messages = conversation_json(chat, chat->count, true), *message, *call;
    size_t i, j;
    json_array_foreach(messages, i, message) {
        json_object_del(message, "thinking");
        json_array_foreach(field(message, "tool_calls"), j,
                           call) { // the API takes arguments only as text
            json_put_text(field(call, "function"), "arguments",
                          chat->messages[i].calls[j].arguments);
        }
    }
    json_object_set_new(request, "messages", messages);
    json_object_set(request, "tools", chat->tools);
    json_t *variables = chat->variables ? json_copy(chat->variables) : json_object();
    chat_set_thinking(variables, thinking);
    if (json_object_size(variables) > 0)
        json_object_set(request, "chat_template_kwargs", variables);
    json_decref(variables);
}

void server_ask(const Endpoint *server, const ServerSampling *sampling, const Prompt *prompt,
                const Trace *trace, const IntList *ids, int max_tokens, HttpCall *call) {
    // Every setting is given, or the server would take it from the model's generation_config.json.
    json_t *request =
        json_pack("{si sf sf si sf sf sb sb}", "max_tokens", max_tokens, "temperature",
                  trace->temperature, "top_p", isnan(trace->top_p) ? 1 : trace->top_p, "top_k",
                  trace->top_k ? trace->top_k : -1, "min_p", 0.0, "repetition_penalty", 1.0,
                  "ignore_eos", sampling->ignore_end, "return_token_ids", true);
    if (server->model) json_put_text(request, "model", server->model);
    if (!string_equals(server->kind->name, "vllm"))
        json_put_bool(request, "return_spec_tokens_details", true);
    uint64_t seed = random_key(sampling->seed, hash_bytes(trace->id, strlen(trace->id)));
    if (trace->temperature > 0) json_put_int(request, "seed", (int64_t)(seed & INT32_MAX));
    if (json_array_size(prompt->stops.texts) > 0)
        json_object_set(request, "stop", prompt->stops.texts);
    if (prompt->stops.tokens.count > 0)
        json_object_set_new(request, "stop_token_ids", json_of_ints(&prompt->stops.tokens));
    bool is_chat = ids->count == 0 && !prompt->text;
    if (is_chat) {
        put_chat(request, &prompt->conversation, sampling->thinking);
    } else {
        json_object_set_new(request, "prompt",
                            ids->count ? json_of_ints(ids) : json_incref(prompt->text));
    }
    call->route = is_chat ? "/v1/chat/completions" : "/v1/completions";
    call->request = request;
    call->judge = flaw_of;
}

bool server_read_answer(const Endpoint *server, const HttpCall *call, const IntList *ids,
                        Trace *trace, Conversation *chat, Error *err) {
    json_t *response = response_of(call), *value;
    Generation generation;
    bool ok = generation_read_choice(&generation, response, 0, err);
    IntList *tokens = &generation.prompt;
    if (tokens->count == 0) int_list_append(tokens, ids->items, ids->count);
    if (ok && (tokens->count == 0 || generation.output.count == 0)) {
        ok = error_input(
            err,
            "%s gives no token ids; that needs a vLLM or SGLang that knows return_token_ids, "
            "and no gateway that drops it",
            http_root(server->http));
    }
    size_t prompt_length = tokens->count;
    int_list_append(tokens, generation.output.items, generation.output.count);
    const char *key;
    json_object_foreach(server->report, key, value) trace_report(trace, key, json_incref(value));
    ok =
        ok && trace_set_tokens(trace, tokens, prompt_length, err) &&
        engine_counts_read(trace, response, err) &&
        (!chat || message_read(conversation_add(chat, ROLE_ASSISTANT), generation.message, 0, err));
    generation_free(&generation);
    json_decref(response);
    return ok;
}
