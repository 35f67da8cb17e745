#include "base/file.h"
#include "base/hash.h"
#include "base/random.h"
#include "base/record.h"
#include "tests/support/scratch.h"

#include <math.h>

TestSuite(base, .timeout = 30);

Test(base, callers_add_places_before_the_cause) {
    Error err = {0};
    cr_assert_not(error_input(&err, "token %d is too large", 7));
    cr_assert_not(error_prefix(&err, "%s:%d", "a.jsonl", 3));
    cr_assert_str_eq(err.message, "a.jsonl:3: token 7 is too large");
    cr_assert_eq(err.kind, ERROR_INPUT);
}

Test(base, a_file_over_the_limit_is_refused_by_name) {
    const char *path = scratch_write("deep/er/file", "12345");
    Text text = {0};
    Error err = {0};
    assert_ok(file_read(path, 5, &text, &err), err);
    cr_assert_str_eq(text.data, "12345");
    cr_assert_not(file_read(path, 4, &text, &err));
    assert_contains(err.message, "deep/er/file: larger than the limit of 4 B");
    text_free(&text);
}

Test(base, paths_split_and_resolve) {
    setenv("HOME", "/home/user", 1);
    cr_assert_str_eq(keep_until_exit(path_folder("a/b/")), "a");
    cr_assert_str_eq(keep_until_exit(path_folder("/a")), "/");
    cr_assert_str_eq(keep_until_exit(path_folder("a")), ".");
    cr_assert_str_eq(keep_until_exit(path_resolve("dir", "~/x y")), "/home/user/x y");
    cr_assert_str_eq(keep_until_exit(path_resolve("dir", "~x")), "dir/~x");
    cr_assert_str_eq(keep_until_exit(path_resolve("dir", "/x")), "/x");
}

Test(base, invalid_json_names_its_line) {
    Error err = {0};
    cr_assert_null(json_read_object(scratch_write("a.json", "{\n\"a\": ,\n}"), 100, &err));
    assert_contains(err.message, "a.json:2: not valid JSON");
}

Test(base, distance_ignores_letter_case) {
    cr_assert_eq(string_distance("Draft_Lenght", "draft_length"), 2);
    cr_assert_eq(string_distance("", "abc"), 3);
}

Test(base, a_file_hashes_as_its_bytes_do) {
    Digest digest;
    Error err = {0};
    assert_ok(digest_of_file(scratch_write("file", "abc"), &digest, &err), err);
    cr_assert_str_eq(digest.hex, digest_of("abc", 3).hex);
    cr_assert_str_neq(digest.hex, digest_of("abd", 3).hex);
}

Test(base, neighbouring_keys_give_uncorrelated_uniforms) {
    enum { DRAWS = 100000 };
    double mean = 0, product = 0;
    for (uint64_t i = 0; i < DRAWS; i++) {
        double a = random_uniform(random_key(0, i)), b = random_uniform(random_key(1, i));
        mean += a / DRAWS;
        product += a * b / DRAWS;
    }
    cr_assert_lt(fabs(mean - 0.5), 0.004);
    cr_assert_lt(fabs(product - 0.25), 0.004);
}

Test(base, a_table_keeps_every_row_as_it_grows) {
    typedef struct {
        int32_t count;
        double time;
        const char *name;
    } Row;
    const Field fields[] = {FIELD(Row, count, ""), FIELD(Row, time, "s"), FIELD(Row, name, "")};
    const Schema schema = {"rows", fields, COUNT_OF(fields)};
    Record record;
    record_init(&record);
    Table *table = record_add_table(&record, &schema);
    for (int i = 0; i < 100; i++) table_append(table, &schema, &(Row){i, i / 2.0, "x"});
    cr_assert_eq(record_table(&record, "rows"), table);
    cr_assert_eq(table->rows, 100);
    cr_assert_eq(table_ints(table, "count")[99], 99);
    cr_assert_eq(table_reals(table, "time")[99], 49.5);
    cr_assert_str_eq(table_texts(table, "name")[99], "x");
    cr_assert_null(table_ints(table, "time"));
    record_free(&record);
}
