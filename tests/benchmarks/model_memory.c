// Host memory of real runs on generated checkpoints: model_memory SPECSIM FOLDER cpu|scan|gpu
// FOLDER is for the checkpoint (2.2 GiB of disk) and the stores. Exits with 1 if a target is
// missed.
#include "base/clock.h"
#include "base/file.h"
#include "base/random.h"
#include "tests/support/generated_model.h"

#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB 1048576.0
#define CPU_CHECKPOINT_FACTOR 1.2
#define CPU_ALLOWANCE_BYTES 300e6
#define SCAN_CAP_SHARE 0.25
#define GPU_LOAD_BYTES (4096 * MIB)

enum { TRACES = 4, PROMPT_TOKENS = 8, OUTPUT_TOKENS = 12, VOCABULARY = 8 };

// With so few tokens a random drafter is often right, so equal counts mean something.
static const char deep_model[] =
    "\"vocab_size\": 8, \"hidden_size\": 1024, \"num_hidden_layers\": 38,"
    "\"num_attention_heads\": 8, \"q_lora_rank\": 256, \"kv_lora_rank\": 512,"
    "\"qk_nope_head_dim\": 128, \"qk_rope_head_dim\": 64, \"v_head_dim\": 128,"
    "\"intermediate_size\": 4096, \"moe_intermediate_size\": 512, \"n_routed_experts\": 16";

typedef struct {
    const char *specsim, *folder;
    double checkpoint_bytes;
    Error err;
} Bench;

typedef struct {
    double peak_bytes, seconds; // resident memory, mapped files included
    json_t *result;
} Usage;

static bool write_model(Bench *bench, const char *name, json_t *config, GeneratedModel how) {
    char *index = path_join(name, "model.safetensors.index.json");
    char *pattern = path_join(name, "*.safetensors");
    how.shard_bytes = 1 << 28;
    bool ok = file_exists(index) || generate_model(name, config, &how, &bench->err);
    glob_t shards = {0};
    glob(pattern, 0, NULL, &shards);
    for (size_t i = 0; i < shards.gl_pathc; i++) {
        struct stat status;
        if (stat(shards.gl_pathv[i], &status) == 0)
            bench->checkpoint_bytes += (double)status.st_size;
    }
    if (ok) printf("checkpoint: %.0f MiB\n", bench->checkpoint_bytes / MIB);
    globfree(&shards);
    json_decref(config);
    free(pattern);
    free(index);
    return ok;
}

static void append_tokens(Text *text, Rng *rng, const char *key, int count) {
    text_printf(text, ", \"%s\": [", key);
    for (int i = 0; i < count; i++) {
        text_printf(text, "%s%d", i ? ", " : "", rng_between(rng, 0, VOCABULARY - 1));
    }
    text_append(text, "]");
}

static bool write_traces(Error *err) {
    Text text = {0};
    Rng rng = {.key = 1};
    for (int i = 0; i < TRACES; i++) {
        text_printf(&text, "{\"id\": \"%d\"", i);
        append_tokens(&text, &rng, "prompt_token_ids", PROMPT_TOKENS);
        append_tokens(&text, &rng, "output_token_ids", OUTPUT_TOKENS);
        text_append(&text, "}\n");
    }
    bool ok = file_write("traces.jsonl", text.data, text.length, err);
    text_free(&text);
    return ok;
}

// Runs an experiment with these settings into a new store, with its address space capped if asked.
// A capped run has one thread, as OpenBLAS reserves 256 MiB of addresses for each.
static bool run_specsim(Bench *bench, const char *settings, double cap_bytes, Usage *usage) {
    char store[] = "store-XXXXXX";
    if (!mkdtemp(store)) return error_run(&bench->err, "cannot write to %s", bench->folder);
    char *ini =
        string_format("[experiment]\ntraces = traces.jsonl\ntime_kernels = off\noutput = %s\n%s\n",
                      store, settings);
    bool ok = file_write("run.ini", ini, strlen(ini), &bench->err);
    free(ini);
    if (!ok) return false;
    fflush(stdout);
    double start = clock_seconds();
    pid_t child = fork();
    if (child == 0) {
        struct rlimit cap = {(rlim_t)cap_bytes, (rlim_t)cap_bytes};
        if (cap_bytes > 0) setenv("OMP_NUM_THREADS", "1", true);
        if (cap_bytes > 0 && setrlimit(RLIMIT_AS, &cap) != 0) _exit(ERROR_RUN);
        if (freopen("run.json", "w", stdout)) {
            execl(bench->specsim, bench->specsim, "run", "run.ini", "--json", (char *)NULL);
        }
        _exit(ERROR_RUN);
    }
    int status = -1;
    struct rusage used;
    if (child < 0 || wait4(child, &status, 0, &used) < 0 || status != 0) {
        return error_run(&bench->err, "%s failed with wait status %d", bench->specsim, status);
    }
    usage->seconds = clock_seconds() - start;
    usage->peak_bytes = 1024.0 * (double)used.ru_maxrss;
    usage->result = json_read_object("run.json", SIZE_MAX, &bench->err);
    return usage->result != NULL;
}

static bool within(const char *what, const Usage *usage, double limit) {
    printf("%s: peak %.0f MiB (limit %.0f MiB), %.1f s\n", what, usage->peak_bytes / MIB,
           limit / MIB, usage->seconds);
    return usage->peak_bytes <= limit;
}

static bool write_deep_model(Bench *bench) {
    return write_model(bench, "deep", small_config(deep_model),
                       (GeneratedModel){.type = DTYPE_BF16});
}

// The cache, some 20 MiB here, is allowed on top of this limit; leaving it out only makes it
// harder.
static bool check_cpu(Bench *bench) {
    Usage usage = {0};
    double limit = CPU_ALLOWANCE_BYTES;
    bool ok = write_deep_model(bench) &&
              run_specsim(bench, "model = deep\ndevice = cpu", 0, &usage) &&
              within("replay", &usage, limit + CPU_CHECKPOINT_FACTOR * bench->checkpoint_bytes);
    json_decref(usage.result);
    return ok;
}

static bool same_counts(const json_t *a, const json_t *b) {
    const char *keys[] = {"num_drafts", "num_accepted_tokens", "accepted_per_position"};
    bool same = json_int_or(a, "num_accepted_tokens", 0) > 0;
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        same = same && json_equal(json_object_get(a, keys[i]), json_object_get(b, keys[i]));
    }
    printf("accepted %d and %d tokens: the counts %s\n",
           (int)json_int_or(a, "num_accepted_tokens", 0),
           (int)json_int_or(b, "num_accepted_tokens", 0), same ? "agree" : "DIFFER");
    return same;
}

static bool check_scan(Bench *bench) {
    if (!write_deep_model(bench)) return false;
    Usage replay = {0}, scan = {0};
    double cap = SCAN_CAP_SHARE * bench->checkpoint_bytes;
    bool ok = run_specsim(bench, "model = deep\ndevice = cpu\nmode = scan", cap, &scan) &&
              within("capped scan", &scan, cap) &&
              run_specsim(bench, "model = deep\ndevice = cpu", 0, &replay) &&
              same_counts(replay.result, scan.result);
    json_decref(replay.result);
    json_decref(scan.result);
    return ok;
}

// One whole MoE layer of DeepSeek-V3 in FP8, with its embedding and head. The values are zeros.
static bool check_gpu(Bench *bench) {
    json_t *config = json_pack("{sssisisi}", "model_type", "deepseek_v3", "num_hidden_layers", 1,
                               "first_k_dense_replace", 0, "num_nextn_predict_layers", 0);
    Usage usage = {0};
    bool ok =
        write_model(bench, "wide", config, (GeneratedModel){.type = DTYPE_FP8, .hollow = true}) &&
        run_specsim(bench, "model = wide\ndevice = cuda\ndraft_length = 0", 0, &usage) &&
        within("GPU run", &usage, GPU_LOAD_BYTES);
    json_decref(usage.result);
    return ok;
}

int main(int count, char **arguments) {
    static const struct {
        const char *name;
        bool (*passes)(Bench *bench);
    } checks[] = {{"cpu", check_cpu}, {"scan", check_scan}, {"gpu", check_gpu}};
    for (size_t i = 0; count == 4 && i < COUNT_OF(checks); i++) {
        if (!string_equals(arguments[3], checks[i].name)) continue;
        char *specsim = realpath(arguments[1], NULL);
        Bench bench = {.specsim = specsim, .folder = arguments[2]};
        Error *err = &bench.err;
        bool ok = (specsim || error_input(err, "%s: no such program", arguments[1])) &&
                  folder_create(bench.folder, err) &&
                  (chdir(bench.folder) == 0 || error_run(err, "cannot enter %s", bench.folder)) &&
                  write_traces(err) && checks[i].passes(&bench);
        free(specsim);
        if (err->kind != ERROR_NONE) fprintf(stderr, "%s\n", err->message);
        return err->kind != ERROR_NONE ? (int)err->kind : !ok;
    }
    fprintf(stderr, "usage: model_memory SPECSIM FOLDER cpu|scan|gpu\n");
    return ERROR_INPUT;
}
