#include "base/file.h"
#include "base/io/reader.h"
#include "base/io/writer.h"
#include "tests/support/scratch.h"

#include <iconv.h>
#include <unistd.h>

// Every record as "LINE:JSON ", then the error if there is one.
static const char *read_all(const char *path) {
    Reader reader;
    Error err;
    Text seen = {0};
    json_t *record;
    bool opened = reader_open(&reader, path, &err);
    while (opened && reader_json(&reader, &record, &err)) {
        char *json = json_dumps(record, JSON_COMPACT | JSON_ENCODE_ANY);
        text_printf(&seen, "%zu:%s ", reader.line, json);
        free(json);
        json_decref(record);
    }
    if (!opened || reader.failed) text_append(&seen, path_name(err.message));
    reader_close(&reader);
    return keep_until_exit(text_take(&seen));
}

static const char *write_encoded(const char *text, const char *encoding) {
    size_t left = strlen(text), size = 4 * left + 4, room = size;
    char *in = (char *)text, *encoded = keep_until_exit(malloc(size)), *out = encoded;
    iconv_t converter = iconv_open(encoding, "UTF-8");
    cr_assert_eq(iconv(converter, &in, &left, &out, &room), 0);
    iconv_close(converter);
    return scratch_write_bytes("f", encoded, size - room);
}

static const char *write_gzip(const char *text) {
    Writer writer;
    Error err;
    const char *path = scratch_path("f.gz");
    assert_ok(writer_open(&writer, path, &err) && writer_add(&writer, text, strlen(text), &err) &&
                  writer_finish(&writer, &err),
              err);
    writer_close(&writer);
    return path;
}

Test(reader, finds_records_and_their_lines_in_every_layout) {
    static const char *const cases[][2] = {
        {"{\"a\":1}\n\n  {\"a\":\"}\\\"\"}", "1:{\"a\":1} 3:{\"a\":\"}\\\"\"} "},
        {"\xEF\xBB\xBF{}\r\n\r\n{}\r{}\n\xEF\xBB\xBF{}", "1:{} 3:{} 4:{} 5:{} "},
        {"[\n {\n  \"a\": [1]\n },\n \"x\", 2\n]\n[]\n[3]", "2:{\"a\":[1]} 5:\"x\" 5:2 8:3 "},
        {"{\n\"a\":\n{}\n}\n{}", "1:{\"a\":{}} 5:{} "},
        {"{\"a\":[NaN,-Infinity,\"NaN\"]}", "1:{\"a\":[null,null,\"NaN\"]} "},
        {"\"\\ud83d\\ude00\"", "1:\"😀\" "},
        {": ping\nevent: x\ndata: {}\n\ndata:2\n\ndata: [DONE]\n", "3:{} 5:2 "},
        {"{\"hash\":100000000000000000000}", "1:{\"hash\":1e20} "},
        {" \n", ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        cr_assert_str_eq(read_all(scratch_write("f", cases[i][0])), cases[i][1]);
    }
}

Test(reader, errors_name_the_line) {
    static const char *const cases[][2] = {
        {"{}\n{\"a\":[1,\n{}\n", "1:{} f:2: not valid JSON"},
        {"{}\n{\"a\":\"cut\n{}\n", "1:{} f:2: not valid JSON"},
        {"[{},\n{\n\"a\" 1}]", "f:3: not valid JSON"},
        {"[{},\n{}", "f:2: not valid JSON: the file ends before its array is closed"},
        {"[{}\n{}]", "f:2: not valid JSON: ',' or ']' expected"},
        {"[", "f:1: not valid JSON"},
        {"{\"a\":1,\"a\":2}", "f:1: not valid JSON: duplicate object key"},
        {"\n{\"a\":\"caf\xE9\"}", "f:2: not valid UTF-8"},
        {"{}\n\"\\ud83d\"", "f:2: not valid JSON: invalid Unicode"},
        {"PK\3\4", "f: this is a zip archive"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *seen = read_all(scratch_write("f", cases[i][0]));
        assert_contains(seen, cases[i][1]);
    }
}

Test(reader, encodings_agree_across_block_boundaries) {
    Text text = {0};
    for (int i = 0; i < 9000; i++) text_printf(&text, "{\"é😀\":%d}\r\n", i);
    const char *expected = read_all(scratch_write("f", text.data));
    assert_contains(expected, " 9000:{\"é😀\":8999} ");
    static const char *const encodings[] = {"UTF-16", "UTF-16LE", "UTF-16BE", "UTF-32"};
    for (size_t i = 0; i < COUNT_OF(encodings); i++) {
        cr_assert(string_equals(read_all(write_encoded(text.data, encodings[i])), expected), "%s",
                  encodings[i]);
    }
    cr_assert(string_equals(read_all(write_gzip(text.data)), expected));
    cr_assert(freopen(scratch_path("f.gz"), "rb", stdin));
    cr_assert(string_equals(read_all("-"), expected));

    cr_assert_eq(truncate(scratch_path("f.gz"), 5000), 0);
    const char *cut = read_all(scratch_path("f.gz"));
    assert_contains(cut, "the gzip data is cut short");
    text_free(&text);
}

Test(reader, limits_are_refused_by_name) {
    char nested[MAX_JSON_DEPTH + 2] = "";
    memset(nested, '{', MAX_JSON_DEPTH + 1);
    const char *deep = read_all(scratch_write("f", nested));
    assert_contains(deep, "f:1: JSON is nested deeper");
    char *commas = keep_until_exit(malloc(MAX_JSON_VALUES + 1));
    memset(commas, ',', MAX_JSON_VALUES + 1);
    commas[0] = '{';
    const char *many = read_all(scratch_write_bytes("f", commas, MAX_JSON_VALUES + 1));
    assert_contains(many, "f:1: this record has more tokens and other values than the limit");
    const char *path = scratch_write("f", "{\"a\":\"");
    cr_assert_eq(truncate(path, MAX_RECORD_BYTES + 1), 0);
    const char *huge = read_all(path);
    assert_contains(huge, "f:1: this line or record is longer than the limit of 64 MiB");
}

Test(reader, lines_keep_their_text_and_numbers) {
    Reader reader;
    Error err;
    assert_ok(reader_open(&reader, scratch_write("f", " a \r\n\nlast"), &err), err);
    static const char *const lines[] = {" a ", "", "last"};
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        cr_assert(reader_line(&reader, &err));
        cr_assert_str_eq(text_string(&reader.text), lines[i]);
        cr_assert_eq(reader.line, i + 1);
    }
    cr_assert(!reader_line(&reader, &err) && !reader.failed);
    reader_close(&reader);
}

Test(writer, an_unfinished_file_leaves_the_old_one) {
    const char *path = scratch_write("f", "{}");
    Writer writer;
    Error err;
    assert_ok(writer_open(&writer, path, &err) && writer_add(&writer, "[1", 2, &err), err);
    const char *temporary = keep_until_exit(string_copy(writer.temporary));
    writer_close(&writer);
    cr_assert_str_eq(read_all(path), "1:{} ");
    cr_assert_not(file_exists(temporary));
}
