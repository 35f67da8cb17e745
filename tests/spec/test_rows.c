// The bookkeeping of a round, run on the host, slot by slot.
#include "sim/spec/padding.h"
#include "sim/spec/round_layout.h"
#include "sim/spec/tasks/tasks.h"

#include <criterion/criterion.h>
#include <string.h>

enum { ROOM = 64 };

// Pages of 4 in an order that shows a wrong one: positions 8..11 are slots 28..31, 12..15
// are 8..11.
static const int32_t block_table[] = {5, 0, 7, 2, 9, 1, 3, 4, 6, 8, 10, 11};

static struct {
    RoundRequest requests[4];
    int32_t token[ROOM], position[ROOM], slot[ROOM], visible[ROOM], source[ROOM],
        request_slots[ROOM];
    int32_t judged[ROOM], picked[ROOM], previous[ROOM], live;
    Sampling sampling[ROOM];
    Span spans[4];
    RoundArgs args;
} room;

// The example of docs/replay.md: n = 10, K = 3, and the second draft is wrong.
static RoundRequest *start_example(PaddingKind padding) {
    memset(&room, 0, sizeof room);
    room.args =
        (RoundArgs){.requests = room.requests,
                    .rows = {.token = room.token,
                             .position = room.position,
                             .slot = room.slot,
                             .visible = room.visible,
                             .source = room.source,
                             .spans = room.spans,
                             .live = &room.live},
                    .state_owner = room.request_slots,
                    .pages = {.block_table = block_table, .pages_per_request = 6, .page_size = 4},
                    .padding = padding_of(padding),
                    .choices = {.sampling = room.sampling,
                                .judged = room.judged,
                                .picked = room.picked,
                                .previous = room.previous}};
    room.requests[0] = (RoundRequest){.position = 10,
                                      .remaining = 50,
                                      .drafted = 3,
                                      .text = {110, 111, 112, 113, 114},
                                      .drafts = {111, 902, 903}};
    return &room.requests[0];
}

static void run(RoundTask task, PassKind pass, int step) {
    room.args.task = task;
    room.args.pass = pass;
    room.args.step = step;
    int count = task == TASK_ACCEPT ? room.args.rows.span_count : room.args.rows.count;
    while (count-- > 0) round_task_run(&room.args, count);
}

static void shape(PassKind pass, int requests, const int *row_counts, RoundLayout layout) {
    for (int i = 0; i < 4; i++) {
        if (i < requests) room.requests[i].spans[pass].row_count = row_counts[i];
        room.requests[i].request_slot = i < requests ? i % 2 : NO_ROW;
    }
    layout.widest = 4;
    layout.context = 24;
    lay_out(&layout, room.requests, requests, pass, 0, &room.args.rows);
}

static void shape_one(PassKind pass, int rows) {
    shape(pass, 1, &rows, (RoundLayout){0});
}

#define assert_column(column, ...)                                                                 \
    do {                                                                                           \
        const int32_t expected[] = {__VA_ARGS__};                                                  \
        cr_assert_eq(room.args.rows.count, (int)COUNT_OF(expected));                               \
        for (size_t i = 0; i < COUNT_OF(expected); i++) {                                          \
            cr_assert_eq(room.column[i], expected[i], #column "[%zu] is %d", i, room.column[i]);   \
        }                                                                                          \
    } while (0)

static void catch_up_example(PaddingKind padding) {
    RoundRequest *request = start_example(padding);
    shape_one(PASS_VERIFY, 4);
    run(TASK_ACCEPT, PASS_VERIFY, 0);
    cr_assert_eq(request->accepted, 1);
    shape_one(PASS_CATCH_UP, room.args.padding.waits ? 2 : 4);
    run(TASK_CATCH_UP_ROWS, PASS_CATCH_UP, 0);
}

static void next_round_draft_step(PaddingKind padding, int step) {
    RoundRequest *request = start_example(padding);
    request->position = 12;
    request->last_rejected = 2;
    room.picked[0] = 500 + step;
    shape_one(PASS_DRAFT, 1);
    run(TASK_DRAFT_STEP, PASS_DRAFT, step);
}

Test(example, verify_runs_the_newest_token_and_the_drafts) {
    start_example(PADDING_PADDED);
    shape_one(PASS_VERIFY, 4);
    run(TASK_VERIFY_ROWS, PASS_VERIFY, 0);
    assert_column(token, 110, 111, 902, 903);
    assert_column(position, 10, 11, 12, 13);
    assert_column(slot, 30, 31, 8, 9);
    assert_column(visible, 11, 12, 13, 14);
    assert_column(judged, 111, 902, 903, 0);
}

Test(example, unpadded_catch_up_has_only_the_accepted_rows) {
    catch_up_example(PADDING_UNPADDED);
    assert_column(token, 111, 112);
    assert_column(position, 10, 11);
    assert_column(slot, 30, 31);
    assert_column(request_slots, NO_ROW, 0);
}

Test(example, padded_catch_up_writes_the_rejected_rows) {
    const PaddingKind writers[] = {PADDING_PADDED, PADDING_STALE};
    for (size_t writer = 0; writer < COUNT_OF(writers); writer++) {
        catch_up_example(writers[writer]);
        assert_column(token, 111, 112, 903, 0);
        assert_column(position, 10, 11, 12, 13);
        assert_column(slot, 30, 31, 8, 9);
        assert_column(source, 0, 1, 2, 3);
        assert_column(request_slots, NO_ROW, 0, NO_ROW, NO_ROW);
    }
}

Test(example, masked_catch_up_writes_nothing_for_them) {
    catch_up_example(PADDING_MASKED);
    assert_column(slot, 30, 31, NO_SLOT, NO_SLOT);
}

Test(example, next_draft_steps_see_stale_slots_only_under_the_bug) {
    for (PaddingKind padding = 0; padding_name(padding); padding++) {
        int stale = padding == PADDING_STALE ? 2 : 0;
        for (int step = 1; step <= 2; step++) {
            next_round_draft_step(padding, step);
            assert_column(token, 500 + step);
            assert_column(position, 11 + step);
            assert_column(slot, 7 + step);
            assert_column(visible, 12 + step + stale);
        }
    }
}

Test(example, a_draft_past_the_end_is_rejected) {
    RoundRequest *request = start_example(PADDING_PADDED);
    *request = (RoundRequest){.remaining = 1, .drafted = 3, .text = {110, 111}, .drafts = {111}};
    shape_one(PASS_VERIFY, 4);
    run(TASK_ACCEPT, PASS_VERIFY, 0);
    cr_assert_eq(request->accepted, 1, "draft 0 must not match the zeros after the trace");
}

static void spoil(RowFault fault, PassKind pass, int step) {
    room.args.row_faults = fault;
    run(TASK_SPOIL_ROWS, pass, step);
}

Test(row_faults, each_rewrites_its_own_column) {
    next_round_draft_step(PADDING_PADDED, 2);
    spoil(ROWS_POSITION_OFF_BY_ONE, PASS_DRAFT, 2);
    assert_column(position, 14);
    spoil(ROWS_POSITION_FROZEN, PASS_DRAFT, 2);
    assert_column(position, 11);
    assert_column(slot, 9);
    spoil(ROWS_OLD_PAGE, PASS_DRAFT, 2);
    assert_column(slot, 29);
    assert_column(visible, 14);

    catch_up_example(PADDING_PADDED);
    spoil(ROWS_NO_CATCH_UP, PASS_CATCH_UP, 0);
    assert_column(slot, NO_SLOT, 31, 8, 9);
}

static void verify_three(const int *row_counts, RoundLayout layout) {
    start_example(PADDING_PADDED);
    room.requests[1].position = room.requests[2].position = 2;
    shape(PASS_VERIFY, 3, row_counts, layout);
    run(TASK_VERIFY_ROWS, PASS_VERIFY, 0);
}

Test(layout, ragged_rows_fill_up_to_a_bucket_with_rows_that_write_nothing) {
    verify_three((int[]){2, 1, 3}, (RoundLayout){.bucketed = true});
    assert_column(slot, 30, 31, 14, 22, 23, 0, NO_SLOT, NO_SLOT);
    cr_assert_eq(room.live, 6);
    cr_assert_eq(room.args.rows.span_count, 4);
    cr_assert_eq(room.spans[3].row_count, 0);
}

Test(layout, query_len_decides_each_path) {
    const struct {
        QueryLen query_len;
        int paths[3];
    } cases[] = {{QUERY_LEN_VARLEN, {PATH_DECODE, PATH_DECODE, PATH_DECODE}},
                 {QUERY_LEN_UNIFORM, {PATH_DECODE, PATH_PREFILL, PATH_DECODE}},
                 {QUERY_LEN_SINGLE, {PATH_PREFILL, PATH_DECODE, PATH_PREFILL}}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        verify_three((int[]){3, 1, 3}, (RoundLayout){.query_len = cases[i].query_len});
        for (int span = 0; span < 3; span++)
            cr_assert_eq(room.spans[span].path, cases[i].paths[span]);
    }
}
