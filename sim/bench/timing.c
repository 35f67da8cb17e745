#include "sim/bench/timing.h"

#include "analysis/stats/statistics.h"
#include "sim/bench/calls.h"

enum { PLANNER_CALLS = 50 };
_Static_assert((int)CELL_SAMPLES < (int)DEVICE_MARKS, "a mark before and after each sample");

typedef struct {
    const Fixture *fixture;
    void (*call)(const Fixture *fixture, int index);
    int calls;
    Graph *graph; // NULL: the host launches each call
} Series;

static void queue_series(const Series *series) {
    if (series->graph) {
        graph_launch(series->fixture->forward.device, series->graph);
        return;
    }
    for (int i = 0; i < series->calls; i++) series->call(series->fixture, i);
}

static void capture(Series *series) {
    Device *device = series->fixture->forward.device;
    series->call(series->fixture, 0); // a library's first call may do what no graph can hold
    graph_begin(device);
    queue_series(series);
    series->graph = graph_end(device);
}

// The samples are queued behind a warm-up with no wait between, so the device never starts idle.
static Timing time_series(Series series) {
    Device *device = series.fixture->forward.device;
    if (series.fixture->cell.cuda_graph) capture(&series);
    // The decode kernel's reads are the first to be evicted, so whatever part of the cache is in L2
    // now would stay there throughout.
    fixture_evict(series.fixture);
    for (int mark = 0; mark <= CELL_SAMPLES; mark++) {
        queue_series(&series);
        device_mark(device, mark);
    }
    device_wait(device);
    graph_free(device, series.graph);

    Timing timing = {0};
    Sample sample = {0};
    for (int i = 0; i < CELL_SAMPLES; i++) {
        timing.call_us[i] = device_microseconds_between(device, i, i + 1) / series.calls;
        sample_add(&sample, timing.call_us[i]);
    }
    timing.median_us = sample_quantile(&sample, 0.5);
    timing.min_us = sample_quantile(&sample, 0);
    timing.max_us = sample_quantile(&sample, 1);
    sample_free(&sample);
    return timing;
}

Timing time_attention(const Fixture *fixture) {
    call_planner(fixture);
    return time_series(
        (Series){.fixture = fixture, .call = call_attention, .calls = fixture->layers});
}

static void plan(const Fixture *fixture, int index) {
    (void)index;
    call_planner(fixture);
}

Timing time_planner(const Fixture *fixture) {
    return time_series((Series){.fixture = fixture, .call = plan, .calls = PLANNER_CALLS});
}
