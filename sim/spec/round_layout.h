// Lays a round's requests out as rows: their attention path and, for graphs, their bucket.
#pragma once

#include "sim/spec/options.h"
#include "sim/spec/tasks/round_args.h"

typedef struct {
    QueryLen query_len;
    bool bucketed;
    int widest;  // K + 1
    int context; // the most that any row sees
} RoundLayout;

// How many requests a round holds, with its fillers.
int layout_requests(const RoundLayout *layout, int count);

// Given the row counts of `count` requests' spans, completes those spans and the fillers', and sets
// the counts of `rows`. A span's last row sees at most position + row_count + `ahead` entries.
void lay_out(const RoundLayout *layout, RoundRequest *requests, int count, PassKind pass, int ahead,
             Rows *rows);
