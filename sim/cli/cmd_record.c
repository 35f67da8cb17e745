#include "sim/cli/experiment.h"
#include "sim/cli/output.h"
#include "sim/cli/text_flags.h"
#include "sim/experiment/recorder.h"

enum { DEFAULT_NEW_TOKENS = 256 };

static const Flag flags[] = {
    {.name = "model", .value = "DIR", .required = true, .help = "the model that writes the traces"},
    {.name = "prompts",
     .value = "FILE",
     .required = true,
     .help = "questions, chats, JSON Lines or CSV with a prompt, or one prompt per line"},
    TEXT_FLAGS,
    {.name = "chat", .help = "give text prompts as a user's message, not as text to continue"},
    {.name = "max-new-tokens", .value = "N", .help = "the most tokens in a reply (default: 256)"},
    {.name = "temperature", .value = "T", .help = "default: the prompt's own, else 0"},
    {.name = "top-p", .value = "P", .help = "default: the prompt's own, else 1"},
    {.name = "top-k", .value = "K", .help = "default: the prompt's own, else none"},
    {.name = "seed", .value = "N", .help = "default: 0"},
    {.name = "ignore-eos", .help = "go on past the model's end token"},
    SET_FLAG,
};

static bool read_settings(Sweep *sweep, const Arguments *arguments, Error *err) {
    static const char *const short_for[][2] = {{"max-new-tokens", "max_new_tokens"},
                                               {"temperature", "temperature"},
                                               {"top-p", "top_p"},
                                               {"top-k", "top_k"},
                                               {"seed", "seed"}};
    if (!sweep_from_arguments(sweep, &run_settings, NULL, arguments, err)) return false;
    for (size_t i = 0; i < COUNT_OF(short_for); i++) {
        const char *value = flag_text(arguments, short_for[i][0], NULL);
        if (value && !sweep_put(sweep, short_for[i][1], value, err)) return false;
    }
    return sweep_put(sweep, "mode", "live", err) && sweep_put(sweep, "draft_length", "0", err) &&
           sweep_put(sweep, "acceptance", "exact", err);
}

static void prepare_job(Job *job, const Arguments *arguments) {
    EngineOptions *engine = &job->engine;
    if (engine->max_new_tokens == 0) engine->max_new_tokens = DEFAULT_NEW_TOKENS;
    engine->stop_at_end_token = !flag_given(arguments, "ignore-eos");
    engine->time_kernels = engine->trace_arrivals = false;
    engine->steady_steps = 0;
    engine->request_rate = 0;
    job->progress = progress_bar("recording");
}

// The model counts by its contents, so a recording can go on after its folder has moved.
static bool identify(Recording *recording, Resources *resources, Error *err) {
    if (!model_slot_digest(&resources->target, err)) return false;
    json_t *identity = json_copy(resources->point);
    const Chat *chat = &recording->codec->chat;
    json_put_text(identity, "model", resources->target.digest.hex);
    json_put_bool(identity, "stop_at_end_token", recording->job.engine.stop_at_end_token);
    json_put_text(identity, "chat_format", chat->format ? chat_name(chat) : NULL);
    json_object_set(identity, "role_prefixes", chat->affixes ? chat->affixes : json_null());
    Text text = {0};
    append_json(&text, identity, true);
    recording->identity = digest_of(text.data, text.length);
    text_free(&text);
    json_decref(identity);
    return true;
}

static void show_tally(const Recording *recording, const RecordingTally *tally) {
    show_chat_format(recording->codec);
    if (tally->resumed) print_message("resumed after %zu traces saved earlier", tally->resumed);
    if (tally->no_room) {
        print_message("skipped %zu, whose prompt fills the model's context of %d tokens",
                      tally->no_room, recording->job.target->config.context);
    }
    print_message("wrote %zu trace%s with %zu output tokens to %s; %zu stopped at the length limit",
                  tally->traces, tally->traces == 1 ? "" : "s", tally->output_tokens,
                  recording->output, tally->at_limit);
    if (tally->greedy) {
        print_message("note: text at temperature 0 tends to repeat itself, which raises "
                      "acceptance; give the --temperature that you serve with");
    }
}

static bool record_prompts(Recording *recording, Resources *resources, const Arguments *arguments,
                           Error *err) {
    Settings settings;
    settings_fill(&run_settings, resources->point, &settings);
    PromptOptions options = {.codec = recording->codec,
                             .filter = &settings.filter,
                             .category = flag_text(arguments, "category", NULL),
                             .as_chat = flag_given(arguments, "chat")};
    const char *path = flag_text(arguments, "prompts", "");
    RecordingTally tally;
    prepare_job(&recording->job, arguments);
    bool ok = codec_from_flags(recording->codec, settings.model, arguments, err) &&
              prompts_load(recording->prompts, path, &options, err) &&
              identify(recording, resources, err) && recording_run(recording, &tally, err);
    progress_end();
    if (ok) show_tally(recording, &tally);
    return ok;
}

static Status record(const Arguments *arguments, Error *err) {
    Resources resources = {.notify = print_message};
    Sweep sweep = {0};
    Codec codec = {0};
    PromptSet prompts = {0};
    Recording recording = {
        .prompts = &prompts, .codec = &codec, .output = flag_text(arguments, "output", "")};
    bool ok = read_settings(&sweep, arguments, err) &&
              resources_open_sweep(&resources, &sweep, &recording.job, err) &&
              record_prompts(&recording, &resources, arguments, err);
    prompts_free(&prompts);
    codec_close(&codec);
    resources_close(&resources);
    sweep_free(&sweep);
    return status_of(ok, err);
}

const Command record_command = {
    .name = "record",
    .summary = "generate traces from prompts with a model",
    WITH_FLAGS(flags),
    .details = "After an interruption, the same command goes on from the last saved chunk.\n"
               "--set takes the settings of 'specsim run', such as batch_size, device and dtype;\n"
               "categories, min_tokens, max_tokens and max_traces select prompts.\n",
    .more_help = help_chat_formats,
    .run = record};
