#include "sim/spec/round_layout.h"

#include "sim/model/rows.h"

enum { SMALLEST_CONTEXT_BUCKET = 256 };

static int power_of_two_from(int size) {
    int power = 1;
    while (power < size) power *= 2;
    return power;
}

// 1, 2, 4, 8, then multiples of 8, and from 256 on multiples of 32.
static int size_bucket(int size) {
    return size <= 8 ? power_of_two_from(size) : round_up(size, size <= 256 ? 8 : 32);
}

// So many to an octave.
static int context_bucket(int size, int steps) {
    return round_up(size, max_int(power_of_two_from(size) / (2 * steps), SMALLEST_CONTEXT_BUCKET));
}

int layout_requests(const RoundLayout *layout, int count) {
    return layout->bucketed ? size_bucket(count) : count;
}

static AttentionPath path_for(QueryLen query_len, int length, int first_length) {
    int taken = query_len == QUERY_LEN_SINGLE ? 1 : first_length;
    return query_len == QUERY_LEN_VARLEN || length == taken ? PATH_DECODE : PATH_PREFILL;
}

// Few distinct shapes mean few graphs.
static void round_up_to_buckets(const RoundLayout *layout, int uniform_length, Rows *rows) {
    if (uniform_length) {
        rows->count = rows->span_count * uniform_length;
    } else {
        rows->count = min_int(size_bucket(rows->count), rows->span_count * layout->widest);
        if (rows->decode_query_length > 1) rows->decode_query_length = layout->widest;
        if (rows->prefill_query_length) rows->prefill_query_length = layout->widest;
    }
    rows->max_context = min_int(context_bucket(rows->max_context, 1), layout->context);
    // The prefill path's cost may follow this bound, so it is kept tight.
    rows->prefill_context = context_bucket(rows->prefill_context, 8);
}

void lay_out(const RoundLayout *layout, RoundRequest *requests, int count, PassKind pass, int ahead,
             Rows *rows) {
    rows->count = rows->max_context = rows->prefill_context = 0;
    rows->decode_query_length = rows->prefill_query_length = 0;
    rows->span_count = layout_requests(layout, count);
    int first_length = requests[0].spans[pass].row_count;
    bool uniform = true;
    for (int i = 0; i < count; i++) {
        Span *span = &requests[i].spans[pass];
        span->first_row = rows->count;
        span->request_slot = requests[i].request_slot;
        span->path = path_for(layout->query_len, span->row_count, first_length);
        int visible = requests[i].position + span->row_count + ahead;
        rows_cover(rows, span, min_int(visible, layout->context));
        rows->count += span->row_count;
        uniform = uniform && span->row_count == first_length;
    }
    for (int i = count; i < rows->span_count; i++) {
        requests[i].spans[pass] = (Span){.first_row = rows->count};
    }
    if (layout->bucketed) round_up_to_buckets(layout, uniform ? first_length : 0, rows);
}
