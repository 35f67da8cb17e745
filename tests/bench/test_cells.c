#include "sim/bench/calls.h"
#include "sim/bench/check.h"
#include "sim/bench/timing.h"
#include "sim/model/attention/indexer.h"
#include "tests/support/rig.h"

static const Cell small_cell = {
    .shape = {.heads = 3, .latent = 32, .rope = 8, .nope = 16, .value = 24},
    .hidden = 40,
    .q_lora_rank = 16,
    .batch_size = 7,
    .q_len = 3,
    .context = 50,
    .page_size = 16,
    .cuda_graph = true};

static void open_and_attend(Fixture *fixture, const Cell *cell, Device *device) {
    Error err = {0};
    assert_ok(fixture_open(fixture, cell, device, &err), err);
    call_planner(fixture);
    call_attention(fixture, fixture->layers - 1);
}

static void expect_refusal(const Fixture *fixture, const char *cause) {
    Error err = {0};
    double error;
    cr_assert_not(check_results(fixture, &error, &err));
    cr_assert_eq(err.kind, ERROR_RUN);
    assert_contains(err.message, cause);
}

static void expect_agreement(Rig *rig, const Cell *cell, int choice) {
    Fixture fixture;
    Error err = {0};
    double error = NAN;
    open_and_attend(&fixture, cell, rig->device);
    cr_assert(check_results(&fixture, &error, &err), "choice %d: %s", choice, err.message);
    cr_assert(error > 0 && error < tolerance_of(rig->type), "choice %d: %g", choice, error);
    fixture_close(&fixture);
}

TestOnEveryDevice(cells, every_path_agrees_with_float64) {
    for (int choice = 0; choice < 2 * 3 * 3; choice++) {
        Cell cell = small_cell;
        cell.scope = choice % 2;
        cell.attention = choice / 2 % 3;
        cell.query_len = choice / 6;
        cell.lengths = LENGTHS_RAGGED;
        cell.ragged_queries = true;
        cell.q_lora_rank = cell.query_len == QUERY_LEN_SINGLE ? 0 : cell.q_lora_rank;
        expect_agreement(rig, &cell, choice);
    }
}

TestOnEveryDevice(cells, groups_and_fp8_caches_agree_with_float64) {
    for (int choice = 0; choice < 2 * 3 * 3; choice++) {
        Cell cell = small_cell;
        cell.scope = choice % 2;
        cell.cache_dtype = choice / 2 % 3;
        cell.query_len = choice / 6 == 1 ? QUERY_LEN_SINGLE : QUERY_LEN_VARLEN;
        cell.key_heads = choice / 6 == 2 ? 2 : 0;
        cell.shape.heads = 6;
        cell.head_size = 24;
        cell.context = 200; // more slots than a fixture encodes
        if (cell.key_heads && cell.cache_dtype == CACHE_DTYPE_FP8_DS_MLA) continue;
        expect_agreement(rig, &cell, choice);
    }
}

TestOnEveryDevice(cells, sparse_attention_agrees_with_float64) {
    for (int choice = 0; choice < 2 * 3 * 2; choice++) {
        Cell cell = small_cell;
        cell.scope = choice % 2;
        cell.cache_dtype = choice / 2 % 3;
        cell.attention = choice / 6;
        cell.indexer = (IndexerShape){.heads = 4, .width = 16, .top_k = 40};
        cell.list_overlap = 0.5;
        cell.lengths = LENGTHS_RAGGED;
        cell.ragged_queries = true;
        expect_agreement(rig, &cell, choice);
    }
}

Test(cells, lists_overlap_as_asked_and_their_entries_count_once) {
    Rig rig = rig_open(DEVICE_CPU, DTYPE_FP32);
    for (int quarters = 0; quarters <= 4; quarters++) {
        Cell cell = small_cell;
        cell.batch_size = 1;
        cell.context = 8000;
        cell.indexer.top_k = 1000;
        cell.list_overlap = quarters / 4.0;
        Fixture fixture;
        open_and_attend(&fixture, &cell, rig.device);
        int listings[8000] = {0}, by_any = 0, by_all = 0;
        for (int row = 0; row < cell.q_len; row++) {
            const int32_t *list = slot_list(indexer_lists(&fixture.forward), row);
            cr_assert_eq(list[0], 1000);
            for (int i = 1; i <= list[0]; i++) listings[list[i]]++;
        }
        for (int slot = 0; slot < cell.context; slot++) {
            cr_assert_leq(listings[slot], cell.q_len);
            by_any += listings[slot] > 0;
            by_all += listings[slot] == cell.q_len;
        }
        cr_assert(by_all >= 250 * quarters && by_all < 250 * quarters + 40, "%d", by_all);
        double counted = fixture.work.bytes / (40 * sizeof(float));
        cr_assert_lt(fabs(counted / by_any - 1), 0.02, "%g for %d", counted, by_any);
        fixture_close(&fixture);
    }
    rig_close(&rig);
}

Test(cells, the_check_refuses_wrong_missing_and_nan_results) {
    Rig rig = rig_open(DEVICE_CPU, DTYPE_FP32);
    for (int choice = 0; choice <= ROUTE_HEADS; choice++) {
        Cell cell = small_cell;
        cell.attention = choice == ROUTE_HEADS ? ATTENTION_MHA : ATTENTION_ABSORBED;
        cell.query_len = choice == ROUTE_EXPANDED ? QUERY_LEN_SINGLE : QUERY_LEN_VARLEN;
        Fixture fixture;
        open_and_attend(&fixture, &cell, rig.device);
        View results = choice == ROUTE_LATENT ? fixture.forward.mla.latent_output
                                              : fixture.forward.mla.head_outputs;
        float *second_request = view_from(&fixture.forward, results, cell.q_len, 0).data;
        *second_request = NAN;
        expect_refusal(&fixture, "request 1, query token 0 is not finite");
        memset(second_request, 0, results.stride * sizeof(float));
        expect_refusal(&fixture, "request 1, query token 0 was not written");
        fixture.rows.visible[0]--; // the kernel misses one key
        call_attention(&fixture, 0);
        expect_refusal(&fixture, "request 0, query token 0, head 0 differs from float64");
        fixture_close(&fixture);
    }
    rig_close(&rig);
}

Test(cells, ragged_contexts_keep_the_mean) {
    for (int batch_size = 1; batch_size < 40; batch_size++) {
        Cell cell = small_cell;
        cell.batch_size = batch_size;
        cell.lengths = LENGTHS_RAGGED;
        CellRequests requests = cell_requests(&cell);
        int tokens = 0;
        for (int i = 0; i < requests.count; i++) {
            cr_assert_geq(requests.items[i].context, cell.q_len);
            tokens += requests.items[i].context;
        }
        cr_assert_eq(tokens, batch_size * cell.context);
        if (batch_size > 8) cr_assert_gt(requests.longest, cell.context);
        free(requests.items);
    }
}

Test(cells, query_len_decides_each_route) {
    Cell cell = small_cell;
    cell.batch_size = 32;
    cell.ragged_queries = true;
    for (cell.query_len = 0; cell.query_len <= QUERY_LEN_SINGLE; cell.query_len++) {
        CellRequests requests = cell_requests(&cell);
        int taken = cell.query_len == QUERY_LEN_SINGLE ? 1 : cell.q_len;
        for (int i = 0; i < requests.count; i++) {
            bool decodes =
                cell.query_len == QUERY_LEN_VARLEN || requests.items[i].span.row_count == taken;
            cr_assert_eq(requests.items[i].route, decodes ? ROUTE_LATENT : ROUTE_EXPANDED);
        }
        cr_assert_lt(requests.rows, cell.batch_size * cell.q_len);
        free(requests.items);
    }
}

static void expect_work(const Cell *cell, double bytes, double flops) {
    CellRequests requests = cell_requests(cell);
    CellWork work = cell_work(cell, &requests, DTYPE_BF16);
    cr_assert_eq(work.bytes, bytes, "%.0f bytes, not %.0f", work.bytes, bytes);
    cr_assert_eq(work.flops, flops, "%.0f flops, not %.0f", work.flops, flops);
    free(requests.items);
}

Test(cells, work_is_that_of_deepseek_v3) {
    Cell cell = {.shape = {.heads = 128, .latent = 512, .rope = 64, .nope = 128, .value = 128},
                 .hidden = 7168,
                 .q_lora_rank = 1536,
                 .batch_size = 1,
                 .q_len = 2,
                 .context = 1000,
                 .page_size = 64};
    double scores = 128.0 * (999 + 1000), kv_b = 128.0 * 256 * 512;
    expect_work(&cell, 1152e3, 2 * scores * 1088);
    cell.query_len = QUERY_LEN_SINGLE;
    expect_work(&cell, 1152e3 + 2 * kv_b, 2 * scores * 320 + 2000 * kv_b);
    cell.query_len = QUERY_LEN_VARLEN;
    cell.scope = SCOPE_BLOCK;
    double weights = 7168.0 * 2112 + 1536.0 * 128 * 192 + kv_b + 7168.0 * 128 * 128;
    expect_work(&cell, 1152e3 + 2 * weights, 2 * scores * 1088 + 4 * weights);
    cell.attention = ATTENTION_MHA;
    expect_work(&cell, 81920e3 + 2 * weights, 2 * scores * 320 + 4 * weights);
    cell.attention = ATTENTION_MERGED;
    weights = 7168.0 * 2112 + 1536.0 * 128 * 576 + 7168.0 * 128 * 512;
    expect_work(&cell, 1152e3 + 2 * weights, 2 * scores * 1088 + 4 * weights);
}

Test(cells, work_is_that_of_llama_3_and_of_fp8_caches) {
    Cell cell = {.shape = {.heads = 32, .latent = 512, .rope = 64},
                 .key_heads = 8,
                 .head_size = 128,
                 .hidden = 4096,
                 .batch_size = 1,
                 .q_len = 2,
                 .context = 1000,
                 .page_size = 16};
    double scores = 32.0 * (999 + 1000), weights = 4096.0 * (6144 + 4096);
    expect_work(&cell, 4096e3, 2 * scores * 256);
    cell.scope = SCOPE_BLOCK;
    cell.cache_dtype = CACHE_DTYPE_FP8;
    expect_work(&cell, 2048e3 + 2 * weights, 2 * scores * 256 + 4 * weights);
    cell.scope = SCOPE_KERNEL;
    cell.key_heads = 0;
    expect_work(&cell, 576e3, 2 * scores * 1088);
    cell.cache_dtype = CACHE_DTYPE_FP8_DS_MLA;
    expect_work(&cell, 656e3, 2 * scores * 1088);
}

Test(cells, work_is_that_of_glm_5) {
    Cell cell = {.shape = {.heads = 8, .latent = 512, .rope = 64, .nope = 192, .value = 256},
                 .indexer = {.heads = 32, .width = 128, .top_k = 2048},
                 .cache_dtype = CACHE_DTYPE_FP8_DS_MLA,
                 .hidden = 6144,
                 .q_lora_rank = 2048,
                 .batch_size = 1,
                 .q_len = 1,
                 .context = 32768,
                 .page_size = 64};
    double attention = 2.0 * 8 * 2048 * 1088;
    expect_work(&cell, 2048 * 656, attention);
    cell.scope = SCOPE_BLOCK;
    double weights = 6144.0 * (2624 + 8 * 256) + 2048.0 * 8 * 256 + 8.0 * 448 * 512;
    weights += 2048.0 * 32 * 128 + 6144.0 * (128 + 32);
    expect_work(&cell, 2048 * 656 + 32768 * 132 + 2 * weights,
                attention + 2.0 * 32768 * 32 * 128 + 2 * weights);
}

Test(cells, the_plan_holds_what_is_allocated_and_graphs_follow_the_setting) {
    Rig rig = rig_open(DEVICE_CPU, DTYPE_FP32);
    for (int graphs = 0; graphs < 2; graphs++) {
        Cell cell = small_cell;
        cell.scope = SCOPE_BLOCK;
        cell.cuda_graph = graphs;
        Fixture fixture;
        MemoryPlan memory;
        Error err = {0};
        assert_ok(fixture_plan(&cell, rig.device, &memory, &err), err);
        assert_ok(fixture_open(&fixture, &cell, rig.device, &err), err);
        cr_assert_eq(memory.weights + memory.working + memory.cache,
                     fixture.pool.bytes + forward_scratch_bytes(&fixture.forward));
        Timing timing = time_attention(&fixture);
        cr_assert(0 < timing.min_us && timing.min_us <= timing.median_us &&
                  timing.median_us <= timing.max_us);
        cr_assert_eq(device_counters(rig.device).graph_launches,
                     (uint64_t)graphs * (CELL_SAMPLES + 1));
        fixture_close(&fixture);
    }
    rig_close(&rig);
}
