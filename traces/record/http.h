// Requests to one server, many at a time, with timeouts and bounded retries.
#pragma once

#include "base/json.h"
#include "base/text.h"

#define KEY_VARIABLES "SPECSIM_API_KEY or OPENAI_API_KEY"

typedef struct {
    const char *url; // the server's root, with or without /v1 and a route
    double timeout_s;
    int retries;
} HttpOptions;

typedef struct HttpCall HttpCall;

struct HttpCall {
    const char *route; // such as "/v1/models"
    json_t *request;   // to post; NULL gets
    // Optional: why a body that came with status 200 is worth another try, or NULL.
    const char *(*judge)(HttpCall *call);
    void *owner;

    long status; // 0 where none came
    Text body;
    Text failure; // of the last try; empty unless it was one that deserves another
    int tries;
    void *transfer; // while it is under way
    double due;     // of its next try
};

typedef struct Http Http;

Http *http_open(const HttpOptions *options, Error *err);
void http_close(Http *http); // once no call is under way; safe on NULL
const char *http_root(const Http *http);
size_t http_repeats(const Http *http); // posts that were sent again

// The call must stay where it is until http_wait returns it.
void http_start(Http *http, HttpCall *call);
// The next call that was answered or has run out of tries; NULL once there are none.
HttpCall *http_wait(Http *http);
void http_stop_retrying(Http *http);
// Sets the error for a call that failed, with what the server said. Always false.
bool http_explain(const Http *http, const HttpCall *call, Error *err);
void http_call_free(HttpCall *call);
