// A server's answer to a completion, whole or streamed. Nothing is sent.
#include "traces/format.h"
#include "traces/record/server.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const ServerKind kind = {.name = "vllm"};
    static Endpoint server = {.kind = &kind};
    Error err;
    if (!server.http) server.http = http_open(&(HttpOptions){.url = "http://unused.invalid"}, &err);
    if (!server.http) abort();
    Trace trace = trace_empty();
    trace.id = string_copy("1");
    trace.temperature = 0;
    Conversation chat = {0};
    IntList ids = {0};
    HttpCall call = {.status = 200};
    server_ask(&server, &(ServerSampling){0}, &(Prompt){0}, &trace, &ids, 1, &call);
    text_append_bytes(&call.body, (const char *)data, size);
    if (call.judge(&call)) {
        http_explain(server.http, &call, &err);
    } else if (server_read_answer(&server, &call, &ids, &trace, &chat, &err) &&
               trace.length <= trace.prompt_length) {
        abort();
    }
    http_call_free(&call);
    conversation_free(&chat);
    trace_free(&trace);
    return 0;
}
