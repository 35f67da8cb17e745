#include "sim/spec/launcher.h"

#include "base/clock.h"
#include "base/memory.h"

#include <string.h>

struct CachedGraph {
    int key[8];
    Graph *graph;
};

void launcher_begin_round(Launcher *launcher) {
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) launcher->first_mark[phase] = -1;
    launcher->marks = 0;
    launcher->just_marked = false;
    launcher->capture_seconds = 0;
}

// NULL where the phase runs without one.
static Graph *graph_of(Launcher *launcher, Phase phase, const PhaseWork *work) {
    const Rows *rows = &work->rows;
    if (!launcher->graphs || work->prefill || rows->count == 0) return NULL;
    struct CachedGraph wanted = {.key = {phase, work->draft_length, rows->count, rows->span_count,
                                         rows->decode_query_length, rows->prefill_query_length,
                                         rows->max_context, rows->prefill_context}};
    // Shapes drift as contexts grow, so the newest is the likeliest.
    for (size_t i = launcher->cached_count; i-- > 0;) {
        const struct CachedGraph *cached = &launcher->cached[i];
        if (memcmp(cached->key, wanted.key, sizeof wanted.key) == 0) return cached->graph;
    }
    double start = clock_seconds();
    graph_begin(launcher->device);
    phase_queue(phase, work);
    wanted.graph = graph_end(launcher->device);
    launcher->capture_seconds += clock_seconds() - start;
    launcher->cached = grow(launcher->cached, &launcher->cached_capacity,
                            launcher->cached_count + 1, sizeof wanted);
    launcher->cached[launcher->cached_count++] = wanted;
    return wanted.graph;
}

void launcher_capture(Launcher *launcher, Phase phase, const PhaseWork *work) {
    graph_of(launcher, phase, work);
    launcher->just_marked = false;
}

void launcher_queue(Launcher *launcher, Phase phase, const PhaseWork *work) {
    Graph *graph = graph_of(launcher, phase, work);
    if (graph) {
        graph_launch(launcher->device, graph);
    } else {
        phase_queue(phase, work);
    }
}

void launcher_queue_timed(Launcher *launcher, Phase phase, const PhaseWork *work) {
    Device *device = launcher->device;
    if (!launcher->just_marked) device_mark(device, launcher->marks++);
    launcher->first_mark[phase] = launcher->marks - 1;
    profile_phase(device, work->prefill ? "prefill" : phase_name(phase));
    launcher_queue(launcher, phase, work);
    profile_phase(device, NULL);
    device_mark(device, launcher->marks++);
    launcher->just_marked = true;
}

void launcher_read_times(const Launcher *launcher, StepRow *step) {
    double *times[PHASE_COUNT] = {&step->draft_us, &step->verify_us, &step->accept_us,
                                  &step->catch_up_us};
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) {
        int mark = launcher->first_mark[phase];
        if (mark >= 0)
            *times[phase] = device_microseconds_between(launcher->device, mark, mark + 1);
    }
}

void launcher_free(Launcher *launcher) {
    for (size_t i = 0; i < launcher->cached_count; i++)
        graph_free(launcher->device, launcher->cached[i].graph);
    free(launcher->cached);
    *launcher = (Launcher){0};
}
