#include "sim/model/attention/indexer.h"

#include "base/json.h"
#include "sim/model/families/placement.h"
#include "sim/model/traffic.h"

#include <string.h>

enum { KEY_PLANE = 1, SCALE_PLANE };

// From a list of "full" and "shared", or a string of F and S. Returns false if the key is absent.
static bool read_listed_layers(const ConfigReader *reader, const char *key, ModelConfig *config) {
    const json_t *value = config_value(reader, key);
    const char *letters = json_string_value(value);
    for (int layer = 0; value && layer < config->full_layers; layer++) {
        char letter[2] = {0};
        if (letters && (size_t)layer < strlen(letters)) letter[0] = letters[layer];
        const char *type = letters ? letter : json_string_value(json_array_get(value, layer));
        config->has_indexer[layer] = string_equals(type, "full") || string_equals(type, "F");
        if (!config->has_indexer[layer] && !string_equals(type, "shared") &&
            !string_equals(type, "S")) {
            config_refuse(reader, key, "must give %s for each of the %d layers",
                          letters ? "F or S" : "\"full\" or \"shared\"", config->full_layers);
        }
    }
    return value != NULL;
}

// Returns the key that decided.
static const char *read_sharing(const ConfigReader *reader, ModelConfig *config) {
    config->has_indexer[config->full_layers] = true; // the MTP layer
    if (read_listed_layers(reader, "indexer_types", config)) return "indexer_types";
    if (read_listed_layers(reader, "index_topk_pattern", config)) return "index_topk_pattern";
    int period = config_int_or(reader, "index_topk_freq", 1, 0, MAX_MODEL_LAYERS);
    int offset = config_int_or(reader, "index_skip_topk_offset", 2, 0, MAX_MODEL_LAYERS);
    for (int layer = 0; layer < config->full_layers; layer++) {
        config->has_indexer[layer] = max_int(layer - offset + 1, 0) % max_int(period, 1) == 0;
    }
    return "index_skip_topk_offset";
}

void indexer_read(const ConfigReader *reader, ModelConfig *config) {
    MlaConfig *mla = &config->mla;
    int top_k = config_int_or(reader, "index_topk", 0, 1, MAX_CONTEXT);
    if (!top_k) return;
    mla->mtp_reuses_list = config_bool_or(reader, "index_share_for_mtp_iteration", false);
    if (config->options.attention == ATTENTION_MHA) {
        // Cached heads are attended densely, which is the same only while a list holds every token.
        if (top_k < config->context) config->context_key = "index_topk, with attention = mha";
        config->context = min_int(config->context, top_k);
        return;
    }
    mla->indexer.top_k = top_k;
    mla->indexer.heads = config_int(reader, "index_n_heads", 1, MAX_HEADS);
    mla->indexer.width = config_int(reader, "index_head_dim", 1, MAX_HEAD_SIZE);
    if (mla->indexer.width < mla->shape.rope) {
        config_refuse(reader, "index_head_dim", "must be at least qk_rope_head_dim, which is %d",
                      mla->shape.rope);
    }
    mla->indexer_interleaved = config_bool_or(reader, "indexer_rope_interleave", false);
    const char *key = read_sharing(reader, config);
    if (!config->has_indexer[0]) {
        config_refuse(reader, key,
                      "leaves the first layer without an indexer whose list it could share");
    }
}

void indexer_describe(const ModelConfig *config, json_t *sizes, Text *words) {
    IndexerShape shape = config->mla.indexer;
    if (!shape.top_k) return;
    int layers = 0;
    for (int layer = 0; layer < config->layers; layer++) layers += config->has_indexer[layer];
    json_put_int(sizes, "index_topk", shape.top_k);
    json_put_int(sizes, "index_n_heads", shape.heads);
    json_put_int(sizes, "index_head_dim", shape.width);
    json_put_int(sizes, "indexer_layers", layers);
    json_object_set_new(sizes, "index_share_for_mtp_iteration",
                        json_boolean(config->mla.mtp_reuses_list));
    text_printf(words, "; sparse: the best %d tokens, by %d heads of %d in %d layers%s",
                shape.top_k, shape.heads, shape.width, layers,
                config->mla.mtp_reuses_list ? ", and one list for all MTP steps" : "");
}

void indexer_describe_cache(const ModelConfig *config, CachePlane planes[MAX_CACHE_PLANES]) {
    if (!config->has_indexer[0]) return; // if any layer has one, the first does
    planes[KEY_PLANE] = (CachePlane){config->mla.indexer.width, .in_layer = config->has_indexer};
    if (config->options.cache_dtype == CACHE_DTYPE_AUTO) return;
    planes[KEY_PLANE].format.encoding = CACHE_FP8;
    planes[SCALE_PLANE] = (CachePlane){1, {.encoding = CACHE_SCALES}, config->has_indexer};
}

// Every rank has all of it.
void indexer_place(Loader *loader, const char *scope, int input_width, LayerWeights *layer) {
    const MlaConfig *config = &loader->config->mla;
    if (!loader->config->has_indexer[layer->index]) return;
    IndexerWeights *weights = &layer->mla.indexer;
    int heads = config->indexer.heads, width = config->indexer.width;
    Matrix query = linear_matrix(scope, "indexer.wq_b.weight", heads * width,
                                 config->q_lora_rank ? config->q_lora_rank : input_width);
    Matrix key = linear_matrix(scope, "indexer.wk.weight", width, input_width);
    Matrix by_head = linear_matrix(scope, "indexer.weights_proj.weight", heads, input_width);
    by_head.role = ROLE_PLAIN;
    weights->query = loader_place(loader, &query);
    weights->key = loader_place(loader, &key);
    weights->by_head = loader_place(loader, &by_head);
    weights->gain = place_gain(loader, scope, "indexer.k_norm.weight", width);
    weights->bias = place_vector(loader, scope, "indexer.k_norm.bias", width, 0);
}

void indexer_add_cost(const ModelConfig *config, const LayerWeights *layer, AttentionCost *cost) {
    IndexerShape shape = config->mla.indexer;
    const IndexerWeights *weights = &layer->mla.indexer;
    cost->top_k = shape.top_k;
    if (!config->has_indexer[layer->index]) return;
    cost->indexer_bytes = weight_bytes(&weights->query) + weight_bytes(&weights->key) +
                          weight_bytes(&weights->by_head);
    cost->flops_per_row += weight_flops(&weights->query) + weight_flops(&weights->key) +
                           weight_flops(&weights->by_head);
    cost->indexer_flops_per_pair = 2.0 * shape.heads * shape.width;
}

void indexer_allocate(Forward *forward, Pool *pool) {
    IndexerShape shape = forward->config->mla.indexer;
    IndexerBuffers *buffers = &forward->mla.indexer;
    int rows = forward->setup.rows;
    if (!shape.top_k) return;
    buffers->key = forward_new_view(forward, pool, rows, shape.width);
    buffers->query = forward_new_view(forward, pool, rows, shape.heads * shape.width);
    buffers->rotated = forward_new_view(forward, pool, rows, shape.heads * shape.width);
    buffers->weights = POOL_NEW(pool, float, (size_t)rows *shape.heads);
    int longest = min_int(shape.top_k, forward->setup.context + MAX_DRAFT_LENGTH);
    size_t bytes = slot_list_stride(longest) * sizeof(int32_t);
    forward->lists =
        forward_new_view(forward, pool, rows, (int)(bytes / dtype_size(forward->dtype)));
}

SlotLists indexer_lists(const Forward *forward) {
    size_t bytes = forward->lists.stride * dtype_size(forward->dtype);
    return (SlotLists){forward->lists.data, (int)(bytes / sizeof(int32_t))};
}

void indexer_run(const Forward *forward, const LayerWeights *layer, const Pass *pass, View input,
                 View query_input) {
    if (!forward->config->has_indexer[layer->index] || pass->has_lists) return;
    const MlaConfig *config = &forward->config->mla;
    const IndexerWeights *weights = &layer->mla.indexer;
    const IndexerBuffers *buffers = &forward->mla.indexer;
    const PagedCache *planes = pass->cache.planes;
    MatmulArgs products[] = {
        {.label = "indexer_wk", .input = input, .output = buffers->key, .weight = weights->key},
        {.label = "indexer_weights_proj",
         .input = input,
         .output = {buffers->weights, config->indexer.heads},
         .weight = weights->by_head,
         .fp32_output = true},
        {.label = "indexer_wq_b",
         .input = query_input,
         .output = buffers->query,
         .weight = weights->query}};
    for (size_t i = 0; i < (query_input.data ? COUNT_OF(products) : 1); i++) {
        products[i].rows = pass->rows.count;
        op_matmul(forward->device, &products[i]);
    }
    IndexRowsArgs rows = {.key = buffers->key,
                          .query = buffers->query,
                          .gain = weights->gain,
                          .bias = weights->bias,
                          .rotations = forward->rotations,
                          .rope = config->shape.rope,
                          .interleaved = config->indexer_interleaved,
                          .queries = buffers->rotated.data,
                          .weights = buffers->weights,
                          .keys = {planes[KEY_PLANE].entries, planes[SCALE_PLANE].entries},
                          .rows = pass->rows,
                          .shape = config->indexer};
    if (!query_input.data) rows.shape.heads = 0;
    op_index_rows(forward->device, &rows);
    if (!query_input.data) return;
    op_select_entries(forward->device,
                      &(SelectEntriesArgs){.queries = rows.queries,
                                           .weights = rows.weights,
                                           .keys = rows.keys,
                                           .pages = planes[KEY_PLANE],
                                           .tail = pass->tail,
                                           .lists = indexer_lists(forward),
                                           .rows = pass->rows,
                                           .shape = config->indexer,
                                           .kernel = forward->setup.decode_kernel});
}
