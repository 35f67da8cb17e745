#include "sim/bench/calls.h"

#include "sim/model/attention/indexer.h"
#include "sim/model/attention/mla_forward.h"

static AttendLatentArgs latent_args(const Fixture *fixture, PagedCache cache) {
    const Forward *forward = &fixture->forward;
    return (AttendLatentArgs){.query = forward->mla.latent_query.data,
                              .output = forward->mla.latent_output.data,
                              .cache = cache,
                              .rows = fixture->rows,
                              .shape = fixture->cell.shape,
                              .scale = forward->softmax_scale,
                              .planner = fixture->cell.planner,
                              .kernel = fixture->cell.decode_kernel};
}

void call_planner(const Fixture *fixture) {
    if (!fixture->requests.rows_by_route[ROUTE_LATENT]) return;
    AttendLatentArgs args = latent_args(fixture, cache_layer(&fixture->cache, 0).planes[0]);
    if (fixture->cell.scope != SCOPE_KERNEL)
        mla_name_next_weights(&args, &fixture->weights.mla, fixture->cell.attention);
    op_plan_attention(fixture->forward.device, &args);
}

static void call_gqa_kernels(const Fixture *fixture, PagedCache cache) {
    const Forward *forward = &fixture->forward;
    op_attend_gqa(forward->device, &(AttendGqaArgs){.query = forward->gqa.qkv,
                                                    .output = forward->gqa.head_outputs,
                                                    .cache = cache,
                                                    .rows = fixture->rows,
                                                    .shape = forward->config->gqa.shape,
                                                    .scale = forward->softmax_scale,
                                                    .kernel = fixture->cell.decode_kernel});
}

static void call_mla_kernels(const Fixture *fixture, Weight kv_b, PagedCache cache) {
    const Forward *forward = &fixture->forward;
    const int *rows_by_route = fixture->requests.rows_by_route;
    MlaShape shape = fixture->cell.shape;
    HeadView query = {forward->mla.query.data, forward->mla.query.stride, shape.nope + shape.rope};
    HeadView output = {forward->mla.head_outputs.data, forward->mla.head_outputs.stride,
                       shape.value};
    if (rows_by_route[ROUTE_LATENT]) {
        AttendLatentArgs args = latent_args(fixture, cache);
        op_attend_latent(forward->device, &args);
    }
    if (rows_by_route[ROUTE_SPARSE]) {
        op_attend_sparse(forward->device,
                         &(AttendSparseArgs){.query = forward->mla.latent_query.data,
                                             .output = forward->mla.latent_output.data,
                                             .cache = cache,
                                             .lists = indexer_lists(forward),
                                             .rows = fixture->rows,
                                             .shape = shape,
                                             .scale = forward->softmax_scale,
                                             .kernel = fixture->cell.decode_kernel});
    }
    if (rows_by_route[ROUTE_EXPANDED]) {
        op_attend_expanded(forward->device,
                           &(AttendExpandedArgs){query, output, kv_b, cache, fixture->rows, shape,
                                                 .scale = forward->softmax_scale});
    }
    if (rows_by_route[ROUTE_HEADS]) {
        op_attend_heads(forward->device,
                        &(AttendHeadsArgs){query, output, cache, fixture->rows, shape,
                                           .scale = forward->softmax_scale});
    }
}

void call_attention(const Fixture *fixture, int layer) {
    LayerWeights weights = fixture_weights(fixture, layer);
    LayerCache cache = cache_layer(&fixture->cache, layer);
    if (fixture->cell.scope == SCOPE_KERNEL && fixture->cell.key_heads) {
        call_gqa_kernels(fixture, cache.planes[0]);
    } else if (fixture->cell.scope == SCOPE_KERNEL) {
        call_mla_kernels(fixture, weights.mla.kv_b, cache.planes[0]);
    } else {
        layer_attention(&fixture->forward, &weights,
                        &(Pass){.rows = fixture->rows, .cache = cache, .started = true},
                        fixture->forward.normed);
    }
}
