#include "sim/experiment/run_settings.h"

#include "sim/spec/drafters/drafter.h"

enum { MAX_TOKENS = 1 << 24, MAX_COUNT = INT32_MAX, MAX_PREFILL_CHUNK = 1 << 17, MAX_NGRAM = 64 };

// clang-format off
CHOICE_NAMES(device_choice_name, DeviceChoice,
    NAMED(USE_ANY_DEVICE, "auto") NAMED(USE_CPU, "cpu") NAMED(USE_CUDA, "cuda"))
CHOICE_NAMES(dtype_choice_name, DTypeChoice,
    NAMED(USE_BEST_DTYPE, "auto") NAMED(USE_FP32, "fp32") NAMED(USE_BF16, "bf16"))
CHOICE_NAMES(attention_name, AttentionKind,
    NAMED(ATTENTION_ABSORBED, "absorbed") NAMED(ATTENTION_MERGED, "merged")
    NAMED(ATTENTION_MHA, "mha"))
static CHOICE_NAMES(activations_name, ActivationsKind,
    NAMED(ACTIVATIONS_AUTO, "auto") NAMED(ACTIVATIONS_FP8, "fp8"))
CHOICE_NAMES(cache_dtype_name, CacheDtype,
    NAMED(CACHE_DTYPE_AUTO, "auto") NAMED(CACHE_DTYPE_FP8, "fp8")
    NAMED(CACHE_DTYPE_FP8_DS_MLA, "fp8_ds_mla"))
CHOICE_NAMES(query_len_name, QueryLen,
    NAMED(QUERY_LEN_VARLEN, "varlen") NAMED(QUERY_LEN_UNIFORM, "uniform")
    NAMED(QUERY_LEN_SINGLE, "single"))
CHOICE_NAMES(planner_name, Planner,
    NAMED(PLANNER_QUERY_AWARE, "query_aware") NAMED(PLANNER_STALE, "stale"))
CHOICE_NAMES(decode_kernel_name, DecodeKernel,
    NAMED(DECODE_KERNEL_AUTO, "auto") NAMED(DECODE_KERNEL_AMPERE, "ampere")
    NAMED(DECODE_KERNEL_GENERAL, "general"))
static CHOICE_NAMES(mode_name, RunMode,
    NAMED(MODE_REPLAY, "replay") NAMED(MODE_SCAN, "scan") NAMED(MODE_LIVE, "live"))
static CHOICE_NAMES(scheduler_name, SchedulerKind,
    NAMED(SCHEDULER_SEPARATE, "separate") NAMED(SCHEDULER_MIXED, "mixed"))
static CHOICE_NAMES(weights_name, WeightsKind,
    NAMED(WEIGHTS_CHECKPOINT, "checkpoint") NAMED(WEIGHTS_SYNTHETIC, "synthetic"))
// clang-format on

#define CONDITION(name, description, test)                                                         \
    static bool name##_holds(const void *fields) {                                                 \
        const Settings *s = fields;                                                                \
        return test;                                                                               \
    }                                                                                              \
    static const Applicability name = {description, name##_holds}

#define DRAFTS (s->spec.draft_length > 0)
#define STEPS (s->engine.mode != MODE_SCAN)
#define DRAFTER_HAS(trait) drafter_has(&s->spec, trait)
#define RULE_IS(kind) (DRAFTS && s->spec.acceptance == (kind))
#define NETWORK DRAFTER_HAS(TRAIT_NETWORK)
#define ODDS (NETWORK || DRAFTER_HAS(TRAIT_FILE))
#define ARRIVES (STEPS && !s->engine.steady_steps)

            CONDITION(drafting, "draft_length > 0", DRAFTS);
CONDITION(stepping, "mode = replay or live", STEPS);
CONDITION(in_rounds, "draft_length > 0 and no scan", (DRAFTS && STEPS));
CONDITION(with_odds, "a drafter that gives probabilities", ODDS);
CONDITION(scanning_odds, "a scan, and a drafter that gives probabilities", (ODDS && !STEPS));
CONDITION(catching_up, "a drafter with weights, and no scan", (NETWORK && STEPS));
CONDITION(live, "mode = live", s->engine.mode == MODE_LIVE);
CONDITION(steady, "steady_steps > 0", s->engine.steady_steps > 0);
CONDITION(arriving, "no scan and no steady_steps", ARRIVES);
CONDITION(on_gpu, "a GPU", s->device != USE_CPU);
CONDITION(with_sample, "sample_traces > 0", s->filter.sample_traces > 0);
CONDITION(with_ngram, "drafter = ngram", DRAFTER_HAS(TRAIT_NGRAMS));
CONDITION(with_draft_model, "drafter = draft_model, eagle3, dflash, dspark or nextn",
          DRAFTER_HAS(TRAIT_FOLDER));
CONDITION(with_taps, "drafter = eagle3, dflash or dspark, or a scan with states",
          DRAFTER_HAS(TRAIT_TAPS) || (!STEPS && s->engine.states));
CONDITION(with_recorded, "drafter = recorded", DRAFTER_HAS(TRAIT_FILE));
CONDITION(timing_recorded, "drafter = recorded, and no scan", (DRAFTER_HAS(TRAIT_FILE) && STEPS));
CONDITION(with_typical, "acceptance = typical", RULE_IS(ACCEPTANCE_TYPICAL));
CONDITION(with_relaxed, "acceptance = relaxed", RULE_IS(ACCEPTANCE_RELAXED));
CONDITION(with_script, "acceptance = scripted", RULE_IS(ACCEPTANCE_SCRIPTED));
CONDITION(with_chance,
          "sampling, scripted acceptance, request_rate, steady_steps or synthetic weights",
          s->engine.mode == MODE_LIVE || (DRAFTS && s->spec.acceptance != ACCEPTANCE_EXACT) ||
              s->engine.request_rate > 0 || s->engine.steady_steps > 0 ||
              s->loading.weights == WEIGHTS_SYNTHETIC);

// A stored run's keys leave out settings at their defaults, so a default must never change.
// clang-format off
#define ROW(row_name, member, row_type, default_value) \
    .name = (row_name), .offset = offsetof(Settings, member), .type = SETTING_##row_type, \
    .default_text = (default_value)
#define OPTIONAL(row_name, member, row_type, word) \
    ROW(row_name, member, row_type, word), .unset_word = (word)

static const Setting rows[] = {
    {OPTIONAL("model", model, INPUT, "none"), .locate = model_locate, .costly = true,
     .affects = AFFECTS_BOTH, .help = "a Hugging Face folder, or a hub name in the local cache"},
    {OPTIONAL("traces", traces, INPUT, "none"), .costly = true, .affects = AFFECTS_BOTH,
     .help = "a trace file"},
    {OPTIONAL("output", output, OUTPUT, "none"),
     .help = "the store; results/<ini name> if not given"},
    {ROW("repeats", repeats, INT, "1"), .min = 1, .max = MAX_REPEATS,
     .help = "runs of each point, interleaved, for intervals on latency"},
    {ROW("device", device, CHOICE, "auto"), .choice = device_choice_name, .costly = true,
     .help = "where to compute"},
    {ROW("dtype", dtype, CHOICE, "auto"), .choice = dtype_choice_name, .costly = true,
     .affects = AFFECTS_BOTH,
     .help = "of activations and caches, by default fp32 on the CPU and bf16 on a GPU"},
    {ROW("cache_dtype", loading.cache_dtype, CHOICE, "auto"), .choice = cache_dtype_name,
     .costly = true, .affects = AFFECTS_BOTH, .help = "the cache's format; auto is dtype"},
    {ROW("activations", loading.activations, CHOICE, "auto"), .choice = activations_name,
     .costly = true, .affects = AFFECTS_BOTH,
     .help = "fp8 rounds the inputs of FP8 weights, as engines do; auto never does"},
    {ROW("mode", engine.mode, CHOICE, "replay"), .choice = mode_name, .affects = AFFECTS_BOTH,
     .help = "follow the traces, count matches in one pass, or generate"},
    {ROW("seed", engine.seed, SEED, "0"), .max = MAX_SEED, .affects = AFFECTS_BOTH,
     .applies = &with_chance, .help = "keys every random number"},

    {ROW("draft_length", spec.draft_length, INT, "3"), .max = MAX_DRAFT_LENGTH,
     .affects = AFFECTS_BOTH, .help = "draft tokens per round; 0 turns speculation off"},
    {ROW("drafter", spec.drafter, CHOICE, "mtp"), .choice = drafter_name, .affects = AFFECTS_BOTH,
     .applies = &drafting, .help = "what proposes drafts"},
    {ROW("engine", spec.engine, CHOICE, "reference"), .choice = engine_name, .costly = true,
     .affects = AFFECTS_BOTH, .help = "whose conventions the run follows"},
    {ROW("padding", spec.padding, CHOICE, "padded"), .choice = padding_name,
     .affects = AFFECTS_BOTH, .applies = &catching_up,
     .help = "what the drafter does with rejected rows"},
    {ROW("acceptance", spec.acceptance, CHOICE, "exact"), .choice = acceptance_name,
     .affects = AFFECTS_BOTH, .applies = &drafting, .help = "the rule that accepts drafts"},
    {OPTIONAL("fault", spec.faults, CHOICES, "none"), .choice = fault_name,
     .affects = AFFECTS_BOTH, .applies = &drafting,
     .help = "bugs to inject, from 'specsim faults', joined by +"},
    {ROW("draft_confidence", spec.draft_confidence, REAL, "0"), .max = 1, .affects = AFFECTS_BOTH,
     .applies = &with_odds, .help = "a draft of lower probability ends the proposal; 0 is off"},
    {ROW("speculate_below_batch", spec.speculate_below_batch, INT, "0"), .max = MAX_BATCH_SIZE,
     .affects = AFFECTS_BOTH, .applies = &drafting,
     .help = "no drafts in steps with this many requests or more; 0 is off"},
    {OPTIONAL("draft_length_by_batch", spec.by_batch, RANGES, "none"), .affects = AFFECTS_BOTH,
     .applies = &drafting, .help = "shorter drafts by the requests in a step, as in 1..16:3 17..64:1"},
    {OPTIONAL("draft_model", draft_model, INPUT, "none"), .locate = model_locate, .costly = true,
     .affects = AFFECTS_BOTH, .applies = &with_draft_model, .help = "the drafter's checkpoint"},
    {OPTIONAL("taps", spec.taps, NUMBERS, "auto"), .max = MAX_MODEL_LAYERS, .affects = AFFECTS_BOTH,
     .applies = &with_taps,
     .help = "the target's layers whose inputs the drafter reads, as in 2 30 58"},
    {OPTIONAL("drafts", spec.drafts, INPUT, "none"), .affects = AFFECTS_BOTH,
     .applies = &with_recorded, .help = "a file of drafts per position"},
    {ROW("draft_cost_us", spec.draft_cost_us, REAL, "0"), .max = 1e9, .affects = AFFECTS_TIME,
     .applies = &timing_recorded, .help = "what making those drafts would add to each step"},
    {ROW("draft_token_cost_us", spec.draft_token_cost_us, REAL, "0"), .max = 1e9,
     .affects = AFFECTS_TIME, .applies = &timing_recorded,
     .help = "what it would add for each token of the step's draft length"},
    {ROW("ngram_min", spec.ngram_min, INT, "1"), .min = 1, .max = MAX_NGRAM,
     .affects = AFFECTS_BOTH, .applies = &with_ngram,
     .help = "the shortest match, vLLM's prompt_lookup_min"},
    {ROW("ngram_max", spec.ngram_max, INT, "4"), .min = 1, .max = MAX_NGRAM,
     .affects = AFFECTS_BOTH, .applies = &with_ngram,
     .help = "the longest match, vLLM's prompt_lookup_max"},
    {ROW("typical_threshold", spec.typical_threshold, REAL, "0.09"), .max = 1,
     .affects = AFFECTS_BOTH, .applies = &with_typical, .help = "Medusa's posterior_threshold"},
    {ROW("typical_alpha", spec.typical_alpha, REAL, "0.3"), .max = 1, .affects = AFFECTS_BOTH,
     .applies = &with_typical, .help = "Medusa's posterior_alpha"},
    {ROW("relaxed_top_k", spec.relaxed_top_k, INT, "10"), .min = 1, .max = MAX_COUNT,
     .affects = AFFECTS_BOTH, .applies = &with_relaxed, .help = "TensorRT-LLM's relaxed_topk"},
    {ROW("relaxed_delta", spec.relaxed_delta, REAL, "0.6"), .max = 1, .affects = AFFECTS_BOTH,
     .applies = &with_relaxed, .help = "TensorRT-LLM's relaxed_delta"},
    {ROW("relaxed_thinking_only", spec.relaxed_thinking_only, SWITCH, "off"),
     .affects = AFFECTS_BOTH, .applies = &with_relaxed,
     .help = "relaxes only between <think> and </think>, as TensorRT-LLM does"},
    {OPTIONAL("accept_rates", spec.accept_rates, RATES, "trace"), .affects = AFFECTS_BOTH,
     .applies = &with_script,
     .help = "the share of rounds that accept each draft, as in 0.8 0.6 0.4"},
    {OPTIONAL("accept_from", accept_from, INPUT, "none"), .affects = AFFECTS_BOTH,
     .applies = &with_script, .help = "a store whose scan gives the outcomes, in place of rates"},
    {OPTIONAL("accept_run", accept_run, TEXT, "any"), .applies = &with_script,
     .help = "the start of that scan's id, where the store has several"},

    {OPTIONAL("temperature", engine.temperature, REAL, "trace"), .max = 100,
     .affects = AFFECTS_COUNTS, .help = "of the target; by default the trace's own, else 0"},
    {OPTIONAL("top_p", engine.top_p, REAL, "trace"), .min = 1e-6, .max = 1,
     .affects = AFFECTS_COUNTS, .help = "nucleus sampling; by default the trace's own, else 1"},
    {OPTIONAL("top_k", engine.top_k, INT, "trace"), .max = MAX_COUNT, .affects = AFFECTS_COUNTS,
     .help = "0 keeps every token; by default the trace's own, else 0"},
    {ROW("max_new_tokens", engine.max_new_tokens, INT, "0"), .max = MAX_TOKENS,
     .affects = AFFECTS_BOTH, .applies = &live,
     .help = "tokens to generate; 0 is as many as the trace has"},
    {ROW("stop_at_end_token", engine.stop_at_end_token, SWITCH, "off"), .affects = AFFECTS_BOTH,
     .applies = &live, .help = "ends a request at the model's end-of-text token"},

    {OPTIONAL("categories", filter.categories, TEXT, "all"), .costly = true,
     .affects = AFFECTS_BOTH, .help = "only traces of these categories, joined by +"},
    {ROW("min_tokens", filter.min_tokens, INT, "0"), .max = MAX_TOKENS, .costly = true,
     .affects = AFFECTS_BOTH, .help = "only traces with at least so many tokens, prompt included"},
    {ROW("max_tokens", filter.max_tokens, INT, "0"), .max = MAX_TOKENS, .costly = true,
     .affects = AFFECTS_BOTH, .help = "only traces with at most so many; 0 is any number"},
    {ROW("max_traces", filter.max_traces, INT, "0"), .max = MAX_COUNT, .costly = true,
     .affects = AFFECTS_BOTH, .help = "only the first so many traces that pass; 0 is all"},
    {ROW("sample_traces", filter.sample_traces, INT, "0"), .max = MAX_COUNT, .costly = true,
     .affects = AFFECTS_BOTH, .help = "only so many, drawn from every category in proportion; 0 is all"},
    {ROW("sample_seed", filter.sample_seed, SEED, "0"), .max = MAX_SEED, .costly = true,
     .applies = &with_sample, .affects = AFFECTS_BOTH, .help = "decides which traces are drawn"},

    {ROW("batch_size", engine.batch_size, INT, "16"), .min = 1, .max = MAX_BATCH_SIZE,
     .affects = AFFECTS_TIME, .applies = &stepping, .help = "requests in a step, at most"},
    {ROW("scheduler", engine.scheduler, CHOICE, "separate"), .choice = scheduler_name,
     .affects = AFFECTS_BOTH, .applies = &arriving,
     .help = "whether prompts and rounds share a step and its budget, as in vLLM"},
    {ROW("prefix_cache", engine.prefix_cache, SWITCH, "off"), .affects = AFFECTS_TIME,
     .applies = &arriving, .help = "requests share the pages of a common prefix"},
    {ROW("page_size", engine.page_size, INT, "64"), .min = 1, .max = MAX_PAGE_SIZE,
     .affects = AFFECTS_TIME, .applies = &stepping, .help = "tokens in a page of the cache"},
    {ROW("prefill_chunk", engine.prefill_chunk, INT, "2048"), .min = 1, .max = MAX_PREFILL_CHUNK,
     .affects = AFFECTS_TIME, .help = "prompt tokens in a step, at most; in a mixed step, all tokens"},
    {ROW("cache_tokens", engine.cache_tokens, INT, "0"), .max = MAX_COUNT, .affects = AFFECTS_TIME,
     .applies = &stepping,
     .help = "caps the cache; 0 takes what the run can use and memory allows"},
    {ROW("attention", loading.attention, CHOICE, "absorbed"), .choice = attention_name,
     .costly = true, .affects = AFFECTS_TIME, .help = "how MLA decode applies W_UK and W_UV"},
    {ROW("query_len", engine.query_len, CHOICE, "varlen"), .choice = query_len_name,
     .affects = AFFECTS_TIME, .applies = &stepping,
     .help = "the query lengths that MLA's decode kernel takes"},
    {ROW("planner", engine.planner, CHOICE, "query_aware"), .choice = planner_name,
     .affects = AFFECTS_TIME, .applies = &stepping,
     .help = "how MLA's decode kernel splits its work"},
    {ROW("decode_kernel", engine.decode_kernel, CHOICE, "auto"), .choice = decode_kernel_name,
     .affects = AFFECTS_TIME, .applies = &on_gpu, .help = "forces a decode kernel"},
    {ROW("cuda_graph", engine.cuda_graph, SWITCH, "on"), .affects = AFFECTS_TIME,
     .applies = &stepping, .help = "replays each phase as a graph over bucketed sizes"},
    {ROW("weights", loading.weights, CHOICE, "checkpoint"), .choice = weights_name, .costly = true,
     .affects = AFFECTS_BOTH, .help = "real, or seeded random ones for latency studies"},
    {ROW("tensor_parallel", loading.tensor_parallel, INT, "1"), .min = 1, .max = 256,
     .costly = true, .affects = AFFECTS_BOTH,
     .help = "runs one rank's share of so many, without communication"},
    {ROW("layers", loading.layers, INT, "0"), .max = 1024, .costly = true, .affects = AFFECTS_BOTH,
     .help = "runs only the first so many layers; 0 is all"},

    {ROW("time_kernels", engine.time_kernels, SWITCH, "on"), .affects = AFFECTS_TIME,
     .applies = &stepping, .help = "adds a pass that times each kernel"},
    {ROW("steady_steps", engine.steady_steps, INT, "0"), .max = 1000000, .affects = AFFECTS_BOTH,
     .applies = &stepping,
     .help = "times so many full, prefill-free steps, recycling traces; 0 is off"},
    {ROW("context", engine.context, INT, "0"), .max = MAX_TOKENS, .affects = AFFECTS_BOTH,
     .applies = &steady, .help = "tokens per request in those steps; 0 is the traces' own"},
    {ROW("trace_arrivals", engine.trace_arrivals, SWITCH, "on"), .affects = AFFECTS_TIME,
     .applies = &arriving, .help = "requests arrive at the traces' arrival_s, not all at once"},
    {ROW("request_rate", engine.request_rate, REAL, "0"), .max = 1e9, .affects = AFFECTS_TIME,
     .applies = &arriving, .help = "Poisson arrivals per second, in place of those; 0 is off"},
    {ROW("clock_scale", engine.clock.scale, REAL, "1"), .min = 1e-6, .max = 1e6,
     .affects = AFFECTS_TIME, .applies = &arriving,
     .help = "the simulated clock counts each step's time so many times"},
    {ROW("clock_step_us", engine.clock.step_us, REAL, "0"), .max = 1e9, .affects = AFFECTS_TIME,
     .applies = &arriving, .help = "what the simulated clock adds to each step"},
    {ROW("clock_draft_us", engine.clock.draft_us, REAL, "0"), .max = 1e9, .affects = AFFECTS_TIME,
     .applies = &arriving, .help = "what it adds for each token of the step's draft length"},
    {ROW("host_overhead_us", host_overhead_us, REAL, "0"), .max = 1e9, .affects = AFFECTS_ADVICE,
     .help = "a serving engine's own cost per step, for 'specsim advise'"},
    {OPTIONAL("states", engine.states, OUTPUT, "none"), .affects = AFFECTS_BOTH,
     .help = "a folder where a scan keeps the target's states for later runs"},
    {ROW("keep_drafts", engine.keep_drafts, SWITCH, "off"), .affects = AFFECTS_COUNTS,
     .applies = &in_rounds, .help = "stores every draft token with its position, slot and length"},
    {ROW("keep_confidences", engine.keep_confidences, SWITCH, "off"), .affects = AFFECTS_COUNTS,
     .applies = &scanning_odds, .help = "stores the confidence of every draft from every position"},
};
// clang-format on

const SettingTable run_settings = {rows, COUNT_OF(rows), sizeof(Settings)};
