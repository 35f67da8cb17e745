#include "base/overwrite.h"
#include "sim/cli/experiment.h"
#include "sim/cli/output.h"
#include "sim/cli/text_flags.h"
#include "sim/experiment/end_tokens.h"
#include "sim/experiment/recorder.h"
#include "traces/record/remote.h"

enum { DEFAULT_TIMEOUT_SECONDS = 600, DEFAULT_RETRIES = 4, MAX_RETRIES = 100 };

static const Flag flags[] = {
    {.name = "model",
     .value = "DIR",
     .help = "the model that writes the traces; with --endpoint, the one that tokenizes"},
    {.name = "prompts",
     .value = "FILE",
     .required = true,
     .help = "questions, chats, JSON Lines or CSV with a prompt, or one prompt per line"},
    TEXT_FLAGS,
    {.name = "chat", .help = "give text prompts as a user's message, not as text to continue"},
    {.name = "max-new-tokens",
     .value = "N",
     .help = "the most tokens in a reply (default: the prompt's own, else 256)"},
    {.name = "temperature", .value = "T", .help = "default: the prompt's own, else 0"},
    {.name = "top-p", .value = "P", .help = "default: the prompt's own, else 1"},
    {.name = "top-k", .value = "K", .help = "default: the prompt's own, else none"},
    {.name = "seed", .value = "N", .help = "default: 0"},
    {.name = "ignore-eos", .help = "go on past the model's end tokens"},
    {.name = "concurrency", .value = "N", .help = "requests at a time (default: 16)"},
    {.name = "endpoint", .value = "URL", .help = "let this vLLM or SGLang server write the traces"},
    {.name = "served-model",
     .value = "NAME",
     .help = "the model's name there (default: the server's first)"},
    {.name = "timeout", .value = "SECONDS", .help = "for each request to it (default: 600)"},
    {.name = "retries", .value = "N", .help = "of each request that fails (default: 4)"},
    SET_FLAG,
};

// A server's model need not be on this machine, so it is no setting.
static bool read_settings(Sweep *sweep, const Arguments *arguments, bool remote, Error *err) {
    static const char *const short_for[][2] = {{"model", "model"},
                                               {"max-new-tokens", "max_new_tokens"},
                                               {"temperature", "temperature"},
                                               {"top-p", "top_p"},
                                               {"top-k", "top_k"},
                                               {"seed", "seed"},
                                               {"concurrency", "batch_size"}};
    sweep_init(sweep, &run_settings);
    Words assignments = flag_words(arguments, "set");
    for (size_t i = 0; i < assignments.count; i++) {
        if (!sweep_set(sweep, assignments.items[i], err)) return error_prefix(err, "--set");
    }
    for (size_t i = remote; i < COUNT_OF(short_for); i++) {
        const char *value = flag_text(arguments, short_for[i][0], NULL);
        if (value && !sweep_put(sweep, short_for[i][1], value, err)) return false;
    }
    return sweep_put(sweep, "mode", "live", err) && sweep_put(sweep, "draft_length", "0", err) &&
           sweep_put(sweep, "acceptance", "exact", err) &&
           sweep_put(sweep, "stop_at_end_token", flag_given(arguments, "ignore-eos") ? "off" : "on",
                     err);
}

static void warn_of_prompts(const PromptSet *prompts) {
    const char *name;
    json_t *line;
    json_object_foreach(prompts->unapplied, name, line) {
        print_message("warning: %s:%lld: %s is not applied, here or in any other prompt",
                      prompts->name, (long long)json_integer_value(line), name);
    }
    if (prompts->unanswered_line) {
        print_message("warning: %s:%zu: user messages in a row are one prompt; \"multiturn\": true "
                      "makes them turns",
                      prompts->name, prompts->unanswered_line);
    }
}

static bool load_prompts(Recording *recording, const Settings *settings, const Arguments *arguments,
                         Error *err) {
    const EngineOptions *engine = &settings->engine;
    recording->temperature = engine->temperature;
    recording->top_p = engine->top_p;
    recording->top_k = engine->top_k;
    recording->max_new_tokens = engine->max_new_tokens;
    PromptOptions options = {.codec = recording->codec,
                             .filter = &settings->filter,
                             .category = flag_text(arguments, "category", NULL),
                             .as_chat = flag_given(arguments, "chat"),
                             .ignore_end = !engine->stop_at_end_token};
    if (!prompts_load(&recording->prompts, flag_text(arguments, "prompts", ""), &options, err))
        return false;
    if (recording->codec) show_chat_format(recording->codec);
    warn_of_prompts(&recording->prompts);
    return true;
}

// Takes over `writer`, which is whatever tells the model or the server from another.
static void identify(Recording *recording, const json_t *point, json_t *writer, const Codec *codec,
                     const Arguments *arguments) {
    const Chat *chat = &codec->chat;
    json_t *identity = json_copy((json_t *)point);
    json_object_set_new(identity, "model", writer);
    json_put_text(identity, "chat_format", chat->format ? chat_name(chat) : NULL);
    json_object_set(identity, "role_prefixes", chat->affixes);
    json_object_set(identity, "templates", chat->templates);
    json_put_int(identity, "thinking", codec->thinking);
    json_put_bool(identity, "as_chat", flag_given(arguments, "chat"));
    if (flag_given(arguments, "endpoint")) json_object_del(identity, "batch_size");
    Text text = {0};
    append_json(&text, identity, true);
    recording->identity = digest_of(text.data, text.length);
    text_free(&text);
    json_decref(identity);
}

static void show_tally(const Recording *recording) {
    const RecordingTally *tally = &recording->tally;
    size_t count = recording->traces.count;
    if (tally->resumed) print_message("resumed after %zu traces saved earlier", tally->resumed);
    if (tally->no_room) {
        print_message("skipped %zu, whose prompt fills the model's context of %d tokens",
                      tally->no_room, recording->context);
    }
    print_message("wrote %zu trace%s with %zu output tokens to %s; %zu stopped at the length limit",
                  count, count == 1 ? "" : "s", tally->output_tokens, recording->output,
                  tally->at_limit);
    if (tally->greedy) {
        print_message("note: text at temperature 0 tends to repeat itself, which raises "
                      "acceptance; give the --temperature that you serve with");
    }
}

// A stop that every prompt has can end requests in the engine. Any other only cuts their text.
static void add_common_stops(ModelConfig *config, const PromptSet *prompts) {
    const IntList *tokens = &prompts->items[0].stops.tokens;
    for (size_t i = 0; i < tokens->count; i++) {
        size_t have = 0;
        while (have < prompts->count &&
               stops_has_token(&prompts->items[have].stops, tokens->items[i]))
            have++;
        if (have == prompts->count) end_tokens_add(config, tokens->items[i]);
    }
}

static bool record_with_model(Recording *recording, const Sweep *sweep, const Arguments *arguments,
                              Error *err) {
    Resources resources = {.notify = print_message};
    Codec codec = {0};
    Settings settings;
    Job job;
    recording->codec = &codec;
    bool ok = resources_open_sweep(&resources, sweep, &job, err);
    if (ok) settings_fill(&run_settings, resources.point, &settings);
    ok = ok && end_tokens_read(&resources.target.model.config, settings.model, err) &&
         codec_from_flags(&codec, settings.model, arguments, err) &&
         load_prompts(recording, &settings, arguments, err) &&
         model_slot_digest(&resources.target, err);
    if (ok) {
        ModelConfig *config = &resources.target.model.config;
        add_common_stops(config, &recording->prompts);
        // By its contents, so that a recording can go on after the model's folder has moved.
        json_t *model =
            json_pack("[ss]", resources.target.digest.hex, end_tokens_digest(config).hex);
        identify(recording, resources.point, model, &codec, arguments);
        job.progress = progress_bar("recording");
        ok = recorder_run(recording, &job, err);
        progress_end();
    }
    if (ok) show_tally(recording);
    recording->codec = NULL;
    codec_close(&codec);
    resources_close(&resources);
    return ok;
}

static void show_counts(const Remote *remote, const Recording *recording) {
    size_t counted = 0, with_rounds = 0;
    for (size_t i = 0; i < recording->traces.count; i++) {
        counted += field(recording->traces.items[i].engine_report, "engine_counts") != NULL;
        with_rounds += recording->traces.items[i].round_count > 0;
    }
    const ServerKind *kind = remote->server.kind;
    if (!counted)
        print_message("warning: the server gave no counts for each request; %s", kind->for_counts);
    if (counted && !with_rounds && kind->for_rounds) {
        print_message("note: counts for each round would tell more; %s", kind->for_rounds);
    }
    if (remote->metrics_written) {
        print_message("wrote /metrics, before and after, to %s" METRICS_SUFFIX, recording->output);
    } else if (!remote->scraped) {
        print_message("note: /metrics has no counts of speculation; %s", kind->for_metrics);
    }
    if (remote->metrics_written && remote->overcounted) {
        print_message("warning: /metrics also counts requests that failed or were interrupted");
    }
}

static bool check_remote_flags(const Settings *settings, const Codec *codec,
                               const Arguments *arguments, Error *err) {
    if (!codec->model && (settings->filter.min_tokens || settings->filter.max_tokens)) {
        return error_input(err, "min_tokens and max_tokens need a tokenizer: give --model DIR");
    }
    char *metrics = string_format("%s" METRICS_SUFFIX, flag_text(arguments, "output", ""));
    const char *prompts = flag_text(arguments, "prompts", "");
    bool ok = overwrite_check(metrics, &prompts, 1, err);
    free(metrics);
    return ok;
}

static bool open_server(Endpoint *server, bool model_is_local, const Arguments *arguments,
                        Error *err) {
    HttpOptions http = {.url = flag_text(arguments, "endpoint", ""),
                        .timeout_s = DEFAULT_TIMEOUT_SECONDS,
                        .retries = DEFAULT_RETRIES};
    const char *name = flag_text(arguments, "served-model", NULL);
    return flag_real(arguments, "timeout", 0.001, 1e6, &http.timeout_s, err) &&
           flag_int(arguments, "retries", 0, MAX_RETRIES, &http.retries, err) &&
           server_open(server, &http, name ? name : flag_text(arguments, "model", NULL),
                       !name && model_is_local, err);
}

static bool record_from_server(Recording *recording, const json_t *point,
                               const Arguments *arguments, Error *err) {
    Settings settings;
    settings_fill(&run_settings, point, &settings);
    Error elsewhere;
    const char *name = flag_text(arguments, "model", NULL);
    bool must_be_local =
        flag_given(arguments, "served-model") || flag_given(arguments, "chat-format");
    char *model = name ? model_locate(name, ".", must_be_local ? err : &elsewhere) : NULL;
    Codec codec = {0};
    Remote remote = {.concurrency = settings.engine.batch_size, .progress = progress_show};
    recording->codec = model ? &codec : NULL;
    bool ok = (!name || model || !must_be_local) &&
              codec_from_flags(&codec, model, arguments, err) &&
              check_remote_flags(&settings, &codec, arguments, err) &&
              load_prompts(recording, &settings, arguments, err) &&
              open_server(&remote.server, model != NULL, arguments, err);
    if (ok) {
        const Endpoint *server = &remote.server;
        remote.sampling = (ServerSampling){.seed = settings.engine.seed,
                                           .thinking = codec.thinking,
                                           .ignore_end = !settings.engine.stop_at_end_token};
        recording->context = server->context;
        identify(recording, point,
                 json_pack("[ss?O]", http_root(server->http), server->model, server->report),
                 &codec, arguments);
        ok = remote_record(&remote, recording, err);
        progress_end();
    }
    if (ok) {
        show_tally(recording);
        show_counts(&remote, recording);
    }
    if (remote.saved && (!ok || remote.refused)) {
        print_message("%zu of %zu prompts are saved in %s; the same command sends only the rest",
                      remote.saved, recording->prompts.count, recording->folder);
    }
    if (ok && remote.refused) {
        ok = error_input(err, "the output lacks prompts that the server refused: %zu, first at %s",
                         remote.refused, remote.first_refusal.message);
    }
    recording->codec = NULL;
    server_close(&remote.server);
    codec_close(&codec);
    free(model);
    return ok;
}

static bool check_local_flags(const Arguments *arguments, Error *err) {
    static const char *const remote_only[] = {"served-model", "timeout", "retries"};
    for (size_t i = 0; i < COUNT_OF(remote_only); i++) {
        if (flag_given(arguments, remote_only[i]))
            return error_input(err, "--%s needs --endpoint", remote_only[i]);
    }
    return flag_given(arguments, "model") ||
           error_input(err, "record needs --model DIR or --endpoint URL");
}

static Status record(const Arguments *arguments, Error *err) {
    Sweep sweep = {0};
    Recording recording = {.output = flag_text(arguments, "output", "")};
    bool remote = flag_given(arguments, "endpoint");
    json_t *point = NULL;
    bool ok = (remote || check_local_flags(arguments, err)) &&
              read_settings(&sweep, arguments, remote, err) &&
              (point = sweep_only_point(&sweep, err)) &&
              (remote ? record_from_server(&recording, point, arguments, err)
                      : record_with_model(&recording, &sweep, arguments, err));
    json_decref(point);
    recording_free(&recording);
    sweep_free(&sweep);
    return status_of(ok, err);
}

const Command record_command = {
    .name = "record",
    .summary = "generate traces from prompts, with a model or a running server",
    WITH_FLAGS(flags),
    .details = "After an interruption, the same command goes on from what it has saved.\n"
               "--set takes the settings of 'specsim run', such as device and dtype; categories,\n"
               "min_tokens, max_tokens, max_traces and sample_traces select prompts.\n"
               "A server's key comes from " KEY_VARIABLES ". Its traces keep\n"
               "its counts, so 'specsim diagnose' takes them as they are.\n",
    .more_help = help_chat_formats,
    .run = record};
