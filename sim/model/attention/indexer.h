// Sparse MLA's indexer, which lists the tokens that each row attends to. For a model without one,
// these do nothing.
#pragma once

#include "sim/model/attention/attention.h"

void indexer_read(const ConfigReader *reader, ModelConfig *config);
void indexer_describe(const ModelConfig *config, json_t *sizes, Text *words);
void indexer_describe_cache(const ModelConfig *config, CachePlane planes[MAX_CACHE_PLANES]);
void indexer_place(Loader *loader, const char *scope, int input_width, LayerWeights *layer);
void indexer_add_cost(const ModelConfig *config, const LayerWeights *layer, AttentionCost *cost);

void indexer_allocate(Forward *forward, Pool *pool);
// Caches the rows' keys and, given what the queries are projected from, fills the forward's lists.
// A layer that shares its lists leaves them as they are.
void indexer_run(const Forward *forward, const LayerWeights *layer, const Pass *pass, View input,
                 View query_input);
SlotLists indexer_lists(const Forward *forward);
