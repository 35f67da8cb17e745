#include "traces/record/http.h"

#include "base/clock.h"
#include "base/io/fields.h"
#include "base/io/reader.h"

#include <curl/curl.h>
#include <math.h>
#include <string.h>

enum { CONNECT_SECONDS = 10, GET_SECONDS = 30, LONGEST_PAUSE_SECONDS = 60, POLL_MS = 100 };
#define FIRST_PAUSE_SECONDS 0.25

struct Http {
    HttpOptions options;
    char *root;
    const char *key; // or NULL
    CURLM *multi;
    struct curl_slist *headers;
    HttpCall **calls; // under way, or waiting for another try
    size_t count, capacity, repeats;
};

// The address is stored and printed, so it may hold no secret; nor do these errors repeat it.
static char *root_of(const char *address, Error *err) {
    CURLU *url = curl_url();
    char *scheme = NULL, *part = NULL, *whole = NULL, *root = NULL;
    if (curl_url_set(url, CURLUPART_URL, address, CURLU_GUESS_SCHEME) != CURLUE_OK ||
        curl_url_get(url, CURLUPART_SCHEME, &scheme, 0) != CURLUE_OK ||
        !(string_equals(scheme, "http") || string_equals(scheme, "https"))) {
        error_set(err, ERROR_INPUT, "--endpoint takes an address such as http://HOST:PORT");
    } else if (strpbrk(address, "?#") || curl_url_get(url, CURLUPART_USER, &part, 0) == CURLUE_OK) {
        error_set(err, ERROR_INPUT,
                  "--endpoint takes no user, password or query; a key comes from " KEY_VARIABLES);
    } else if (curl_url_get(url, CURLUPART_URL, &whole, 0) == CURLUE_OK) {
        static const char *const endings[] = {"/", "/v1/chat/completions", "/v1/completions",
                                              "/v1"};
        root = string_copy(whole);
        for (size_t i = 0; i < COUNT_OF(endings); i++) {
            if (string_ends_with(root, endings[i])) root[strlen(root) - strlen(endings[i])] = '\0';
        }
    }
    curl_free(scheme);
    curl_free(part);
    curl_free(whole);
    curl_url_cleanup(url);
    return root;
}

static const char *key_from_environment(void) {
    const char *key = getenv("SPECSIM_API_KEY");
    if (!key) key = getenv("OPENAI_API_KEY");
    return key && *key ? key : NULL;
}

Http *http_open(const HttpOptions *options, Error *err) {
    const char *key = key_from_environment();
    if (key && strpbrk(key, "\r\n")) {
        error_set(err, ERROR_INPUT, "the key in " KEY_VARIABLES " has a line end in it");
        return NULL;
    }
    char *root = root_of(options->url, err);
    if (!root) return NULL;
    curl_global_init(CURL_GLOBAL_DEFAULT);
    Http *http = NEW(Http, 1);
    *http = (Http){.options = *options, .root = root, .key = key, .multi = curl_multi_init()};
    http->headers =
        curl_slist_append(curl_slist_append(NULL, "Content-Type: application/json"), "Expect:");
    char *authorization = key ? string_format("Authorization: Bearer %s", key) : NULL;
    if (key) http->headers = curl_slist_append(http->headers, authorization);
    free(authorization);
    return http;
}

static void end_transfer(Http *http, HttpCall *call) {
    curl_multi_remove_handle(http->multi, call->transfer);
    curl_easy_cleanup(call->transfer);
    call->transfer = NULL;
}

void http_close(Http *http) {
    if (!http) return;
    curl_multi_cleanup(http->multi);
    curl_slist_free_all(http->headers);
    curl_global_cleanup();
    free(http->calls);
    free(http->root);
    free(http);
}

const char *http_root(const Http *http) {
    return http->root;
}

size_t http_repeats(const Http *http) {
    return http->repeats;
}

static size_t keep_bytes(char *bytes, size_t size, size_t count, void *context) {
    Text *body = context;
    if (body->length + size * count > MAX_RECORD_BYTES) return 0;
    text_append_bytes(body, bytes, size * count);
    return size * count;
}

// Redirects are not followed, so the key goes to the named server alone.
static void send_call(Http *http, HttpCall *call) {
    CURL *curl = call->transfer = curl_easy_init();
    char *url = string_format("%s%s", http->root, call->route),
         *json = json_dumps(call->request, JSON_COMPACT);
    http->repeats += call->tries++ > 0 && call->request;
    text_clear(&call->body);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, http->headers);
    if (json) curl_easy_setopt(curl, CURLOPT_COPYPOSTFIELDS, json);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, keep_bytes);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &call->body);
    curl_easy_setopt(curl, CURLOPT_PRIVATE, call);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    double seconds = json ? http->options.timeout_s : fmin(http->options.timeout_s, GET_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)ceil(seconds * 1000));
    curl_multi_add_handle(http->multi, curl);
    free(json);
    free(url);
}

void http_start(Http *http, HttpCall *call) {
    http->calls = grow(http->calls, &http->capacity, http->count + 1, sizeof(HttpCall *));
    http->calls[http->count++] = call;
    call->tries = 0;
    send_call(http, call);
}

// Servers and proxies repeat a request's headers in their errors.
static void hide_key(const Http *http, Text *text) {
    size_t length = http->key ? strlen(http->key) : 0;
    for (char *at = text->data; length && at && (at = strstr(at, http->key)); at += length)
        memset(at, '*', length);
}

static void judge(Http *http, HttpCall *call, CURLcode result) {
    curl_off_t pause = 0;
    curl_easy_getinfo(call->transfer, CURLINFO_RESPONSE_CODE, &call->status);
    curl_easy_getinfo(call->transfer, CURLINFO_RETRY_AFTER, &pause);
    end_transfer(http, call);
    text_clear(&call->failure);
    const char *flaw = NULL;
    if (result == CURLE_OPERATION_TIMEDOUT) {
        flaw = "no answer in time (see --timeout)";
    } else if (result != CURLE_OK) {
        flaw = result == CURLE_WRITE_ERROR ? "the response is above the limit on a record"
                                           : curl_easy_strerror(result);
    } else if (call->status == 408 || call->status == 429 || call->status >= 500) {
        flaw = "the server failed or is busy";
    } else if (call->status == 200 && call->judge) {
        flaw = call->judge(call);
    }
    if (flaw) text_append(&call->failure, flaw);
    double backoff = fmax((double)pause, ldexp(FIRST_PAUSE_SECONDS, call->tries - 1));
    call->due = clock_seconds() + fmin(backoff, LONGEST_PAUSE_SECONDS);
}

HttpCall *http_wait(Http *http) {
    while (http->count > 0) {
        int left;
        curl_multi_perform(http->multi, &left);
        for (CURLMsg *message; (message = curl_multi_info_read(http->multi, &left));) {
            char *call;
            curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &call);
            judge(http, (HttpCall *)call, message->data.result);
        }
        for (size_t i = 0; i < http->count; i++) {
            HttpCall *call = http->calls[i];
            if (call->transfer) continue;
            if (!call->failure.length || call->tries > http->options.retries) {
                http->calls[i] = http->calls[--http->count];
                return call;
            }
            if (clock_seconds() >= call->due) send_call(http, call);
        }
        curl_multi_poll(http->multi, NULL, 0, POLL_MS, NULL);
    }
    return NULL;
}

void http_stop_retrying(Http *http) {
    http->options.retries = 0;
}

bool http_explain(const Http *http, const HttpCall *call, Error *err) {
    json_t *body = json_loadb(text_string(&call->body), call->body.length, 0, NULL);
    const json_t *holder = json_is_object(field(body, "error")) ? field(body, "error") : body;
    const char *message = json_string_value(FIRST_FIELD(holder, "message", "detail", "error"));
    Text said = {0};
    if (message || call->status != 200)
        text_append(&said, message ? message : text_string(&call->body));
    hide_key(http, &said);
    Text cause = {0};
    if (call->failure.length)
        text_printf(&cause, ": %s, after %d tr%s", call->failure.data, call->tries,
                    call->tries == 1 ? "y" : "ies");
    if (call->status && call->status != 200) text_printf(&cause, ": HTTP %ld", call->status);
    if (said.length) text_printf(&cause, ": %.400s", said.data);
    if (call->status == 401 || call->status == 403) {
        text_printf(&cause, "; the server %s " KEY_VARIABLES,
                    http->key ? "refuses the key in" : "needs a key in");
    }
    error_set(err, call->failure.length ? ERROR_RUN : ERROR_INPUT, "%s%s%s", http->root,
              call->route, text_string(&cause));
    text_free(&cause);
    text_free(&said);
    json_decref(body);
    return false;
}

void http_call_free(HttpCall *call) {
    json_decref(call->request);
    text_free(&call->body);
    text_free(&call->failure);
    *call = (HttpCall){0};
}
