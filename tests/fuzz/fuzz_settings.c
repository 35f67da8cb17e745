// An ini file, up to the keys of its first and last points. Nothing is run or written.
#include "sim/experiment/run_settings.h"
#include "sim/experiment/study.h"
#include "sim/experiment/sweep.h"
#include "tests/fuzz/input.h"

// `reproduce` relies on a stored value parsing back to itself.
static void check_round_trip(const Setting *setting, const json_t *value) {
    if (setting->type == SETTING_INPUT || setting->type == SETTING_OUTPUT) return;
    Text word = {0};
    Error err = {0};
    value_append(&word, value);
    json_t *again = setting_parse(setting, text_string(&word), ".", &err);
    if (!json_equal(again, value)) abort();
    json_decref(again);
    text_free(&word);
}

static void check_point(const Sweep *sweep, size_t step) {
    Point point;
    point_init(&point, sweep_point(sweep, sweep_visit(sweep, step)));
    point.kind = "replay";
    point_pairing_key(&run_settings, &point);
    for (size_t i = 0; i < run_settings.count; i++) {
        const Setting *setting = &run_settings.rows[i];
        check_round_trip(setting, json_object_get(point.settings, setting->name));
    }
    point_free(&point);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Sweep sweep;
    Error err = {0};
    sweep_init(&sweep, &run_settings);
    sweep_name_ini(&sweep, "experiments/fuzzed.ini");
    if (sweep_read(&sweep, fuzz_file(data, size), &err)) {
        check_point(&sweep, 0);
        check_point(&sweep, sweep_size(&sweep) - 1);
    } else if (err.kind != ERROR_INPUT || !err.message[0]) {
        abort();
    }
    sweep_free(&sweep);
    return 0;
}
