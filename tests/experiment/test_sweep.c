#include "base/file.h"
#include "sim/experiment/ini.h"
#include "sim/experiment/run_settings.h"
#include "sim/experiment/sweep.h"
#include "tests/support/scratch.h"

#include <math.h>

TestSuite(sweep, .timeout = 60);

static const char clean[] = "[experiment]\nbatch_size = 4\ncuda_graph = off\n"
                            "[sweep]\ndraft_length = 1, 2, 3\npadding = unpadded, padded_stale\n";

static char *points_of(const Sweep *sweep) {
    json_t *points = json_array();
    for (size_t i = 0; i < sweep_size(sweep); i++)
        json_array_append_new(points, sweep_point(sweep, i));
    char *text = keep_until_exit(json_dumps(points, 0));
    json_decref(points);
    return text;
}

static Sweep read_bytes(const void *bytes, size_t size) {
    Sweep sweep;
    Error err = {0};
    sweep_init(&sweep, &run_settings);
    assert_ok(sweep_read(&sweep, scratch_write_bytes("a.ini", bytes, size), &err), err);
    return sweep;
}

static const char *points_of_bytes(const void *bytes, size_t size) {
    Sweep sweep = read_bytes(bytes, size);
    const char *points = points_of(&sweep);
    sweep_free(&sweep);
    return points;
}

static const char *values_of(const char *ini, const char *name) {
    Sweep sweep = read_bytes(ini, strlen(ini));
    const char *values =
        keep_until_exit(json_dumps(sweep_axis(&sweep, name)->values, JSON_COMPACT));
    sweep_free(&sweep);
    return values;
}

static const char *refusal_of(const char *ini) {
    Sweep sweep;
    Error err = {0};
    sweep_init(&sweep, &run_settings);
    cr_assert_not(sweep_read(&sweep, scratch_write("a.ini", ini), &err), "accepted:\n%s", ini);
    cr_assert_eq(err.kind, ERROR_INPUT);
    sweep_free(&sweep);
    return keep_until_exit(string_copy(err.message));
}

Test(sweep, files_as_people_type_them_give_the_same_points) {
    static const char *const variants[] = {
        "\xEF\xBB\xBF[experiment]\r\nbatch_size = 4\r\ncuda_graph = off\r\n\r\n[sweep]\r\n"
        "draft_length = 1..3\r\npadding = unpadded, padded_stale",
        "[ Experiment ]\nBATCH_SIZE=4\nCuda-Graph = False\n[SWEEP]\nDraft Length = 1 .. 3\n"
        "padding = Unpadded, PADDED-STALE\n",
        "  [experiment]\nbatch_size = 4\n\tcuda_graph = no\n[sweep]\n  draft_length = 1,2,3,\n"
        "      padding = unpadded,padded_stale\n",
        "[experiment] ; why\nbatch_size : \"4\" # it's small\ncuda_graph: 'off'\t; x\n# c\n; c\n"
        "[sweep]\ndraft_length = \"1, 2, 3\"\npadding = \"unpadded\", 'padded_stale'\n",
        "batch_size\xC2\xA0= 4\ncuda_graph = 0\n[sweep]\ndraft_length = 1, # one\n2,\n\n  3\n"
        "padding =\n  unpadded\n  # padded\n  padded_stale\n",
        "[experiment]\rbatch_size = +4\rcuda_graph = off\r[sweep]\rdraft_length = [\r 1,\r 2, "
        "3\r]\r"
        "padding = unpadded, \\\rpadded_stale, unpadded\r",
    };
    const char *expected = points_of_bytes(clean, strlen(clean));
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        cr_expect_str_eq(points_of_bytes(variants[i], strlen(variants[i])), expected, "variant %zu",
                         i);
    }
    char utf16[2 * sizeof clean] = "\xFF\xFE";
    for (size_t i = 0; clean[i]; i++) utf16[2 + 2 * i] = clean[i];
    cr_expect_str_eq(points_of_bytes(utf16, sizeof utf16), expected);
}

Test(sweep, a_long_list_is_read_whole) {
    Text ini = {0};
    text_append(&ini, "[sweep]\nseed = 0");
    for (int i = 1; i < 3000; i++) text_printf(&ini, ", %d", i);
    cr_assert_str_eq(values_of(ini.data, "seed"), values_of("[sweep]\nseed = 0..2999", "seed"));
    text_free(&ini);
}

Test(sweep, paths_may_hold_spaces_commas_and_a_tilde) {
    const char *first = scratch_write("it's a#1, b.jsonl", ""), *second = scratch_write("c ;d", "");
    setenv("HOME", keep_until_exit(path_folder(first)), 1);
    const char *one = keep_until_exit(string_format("[\"%s\"]", first));
    cr_assert_str_eq(values_of("traces = it's a#1, b.jsonl # mine", "traces"), one);
    cr_assert_str_eq(values_of("traces = ~/it's a#1, b.jsonl", "traces"), one);
    cr_assert_str_eq(values_of("[sweep]\ntraces = \"it's a#1, b.jsonl\", './c ;d'", "traces"),
                     keep_until_exit(string_format("[\"%s\",\"%s\"]", first, second)));
}

Test(sweep, the_output_is_named_after_the_file_in_the_working_directory) {
    char *here = keep_until_exit(realpath(".", NULL));
    cr_assert_str_eq(values_of("", "output"),
                     keep_until_exit(string_format("[\"%s/results/a\"]", here)));
    cr_assert_str_eq(values_of("output = no/such/", "output"),
                     keep_until_exit(string_format("[\"%s/no/such\"]", here)));
}

Test(sweep, rates_and_faults_have_one_spelling) {
    cr_assert_str_eq(values_of("accept_rates = 0.80, .5,0.25", "accept_rates"),
                     "[\"0.8 0.5 0.25\"]");
    cr_assert_str_eq(values_of("[sweep]\naccept_rates = 0.8 0.5, \"0.7, 0.1\"", "accept_rates"),
                     "[\"0.8 0.5\",\"0.7 0.1\"]");
    const char *a = fault_name(0), *b = fault_name(1);
    char *ini = keep_until_exit(string_format("[sweep]\nfault = %s + %s, %s+%s, None", b, a, a, b));
    cr_assert_str_eq(values_of(ini, "fault"),
                     keep_until_exit(string_format("[\"%s+%s\",\"none\"]", a, b)));
}

Test(sweep, mistakes_are_refused_by_line_and_cause) {
    static const char *const cases[][2] = {
        {"\ndraft_lenght = 3",
         "a.ini:2: unknown setting 'draft_lenght'; did you mean 'draft_length'?"},
        {"batch = 3", "did you mean 'batch_size'?"},
        {"seed = 1\n[sweep]\nSeed = 1, 2", "a.ini:3: seed was set already, on line 1"},
        {"\n[swep]\nseed = 1", "a.ini:2: unknown section [swep]"},
        {"[sweep\n", "a.ini:1: a heading must end with ]"},
        {"seed 3", "a.ini:1: expected 'name = value'"},
        {"seed =\nbatch_size = 2", "a.ini:1: seed: the value is missing"},
        {"draft_length = 33", "draft_length: 33 is outside 0 to 32"},
        {"draft_length = 2.5", "'2.5' is not a whole number"},
        {"draft_length = 1, 2", "a list belongs under [sweep]"},
        {"temperature = 0,7", "a list belongs under [sweep]"},
        {"categories = code, prose", "join them with +"},
        {"[sweep]\ndraft_length = 5..1", "must ascend"},
        {"[sweep]\ndraft_length = 1 2", "'1 2' is not a whole number"},
        {"[sweep]\nseed = 0..9000000000000", "limit of 50000 runs"},
        {"temperature = nan", "'nan' is not a number"},
        {"padding = paded", "did you mean 'padded'?"},
        {"cuda_graph = maybe", "neither on nor off"},
        {"accept_rates = 0.5 0.6", "cannot rise"},
        {"\n\ntraces = nowhere.jsonl", "a.ini:3: traces: "},
        {"[expect]\nx = nonsense", "a.ini:2"},
        {"[skip]\nx = nonsense", "a.ini:2: 'nonsense': expected a condition"},
        {"[skip]\nx = draft_lenght=3", "a.ini:2: unknown setting 'draft_lenght'"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_contains(refusal_of(cases[i][0]), cases[i][1]);
}

Test(sweep, an_endless_file_is_refused) {
    Sweep sweep;
    Error err = {0};
    sweep_init(&sweep, &run_settings);
    cr_assert_not(sweep_read(&sweep, "/dev/zero", &err));
    sweep_free(&sweep);
    char *comments = keep_until_exit(NEW(char, MAX_INI_BYTES + 2));
    memset(comments, '#', MAX_INI_BYTES + 1);
    assert_contains(refusal_of(comments), "larger than the limit of 1.00 MiB");
}

Test(sweep, a_replaced_setting_keeps_its_place_and_hides_the_files_value) {
    Sweep sweep;
    Error err = {0};
    sweep_init(&sweep, &run_settings);
    assert_ok(sweep_set(&sweep, "traces=" BUNDLED_TRACES, &err), err);
    assert_ok(sweep_set(&sweep, "seed=7..8", &err), err);
    assert_ok(sweep_parse(&sweep, "a.ini", "traces = gone\n[sweep]\ntop_k = 1, 2\nseed = 0", &err),
              err);
    cr_assert_eq(sweep_size(&sweep), 4);
    Text label = {0};
    json_t *second = sweep_point(&sweep, 1);
    sweep_append_label(&sweep, second, &label);
    cr_assert_str_eq(label.data, "top_k=1 seed=8");
    cr_assert_null(sweep_only_point(&sweep, &err));
    assert_contains(err.message, "top_k has several values");
    json_decref(second);
    text_free(&label);
    sweep_free(&sweep);
}

Test(sweep, visits_change_costly_settings_least) {
    const char *ini = "[sweep]\nseed = 0..2\nattention = absorbed, mha\ntop_k = 0, 1";
    static const size_t expected[] = {0, 1, 4, 5, 8, 9, 2, 3, 6, 7, 10, 11};
    Sweep sweep = read_bytes(ini, strlen(ini));
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        cr_assert_eq(sweep_visit(&sweep, i), expected[i]);
    sweep_free(&sweep);
}

Test(sweep, the_defaults_are_those_promised) {
    Sweep sweep;
    sweep_init(&sweep, &run_settings);
    json_t *point = sweep_point(&sweep, 0);
    for (size_t i = 0; i < run_settings.count; i++) {
        const char *name = run_settings.rows[i].name;
        cr_assert_not_null(json_object_get(point, name), "the default of %s does not parse", name);
    }
    Settings s;
    settings_fill(&run_settings, point, &s);
    cr_assert(s.spec.draft_length == 3 && s.spec.drafter == DRAFTER_MTP && !s.spec.faults);
    cr_assert(s.spec.padding == PADDING_PADDED && s.spec.acceptance == ACCEPTANCE_EXACT);
    cr_assert(s.engine.batch_size == 16 && s.engine.page_size == 64 && s.engine.cuda_graph);
    cr_assert(s.engine.prefill_chunk == 2048 && s.loading.tensor_parallel == 1);
    cr_assert(isnan(s.engine.temperature) && s.engine.top_k == -1 && !s.filter.categories);
    json_decref(point);
    sweep_free(&sweep);
}

Test(sweep, the_manual_lists_every_setting_with_its_default) {
    Text manual = {0};
    Error err = {0};
    assert_ok(file_read("docs/experiments.md", SIZE_MAX, &manual, &err), err);
    for (size_t i = 0; i < run_settings.count; i++) {
        const Setting *setting = &run_settings.rows[i];
        char *row = string_format("| `%s` | `%s` |", setting->name, setting->default_text);
        cr_expect_not_null(strstr(manual.data, row), "docs/experiments.md lacks %s", row);
        free(row);
    }
    text_free(&manual);
}
