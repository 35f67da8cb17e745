// inih is not used: outside Debian its 199-byte lines are fixed when it is compiled, and it knows
// no quotes, so a reader in front of it would have to do all that this file does.
#include "sim/experiment/ini.h"

#include "base/file.h"

#include <ctype.h>
#include <iconv.h>
#include <string.h>

static const char spaces[] = " \t\n";

static bool convert_from_utf16(Text *text) {
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1) return false;
    size_t in_left = text->length, capacity = 2 * in_left + 1, out_left = capacity - 1;
    char *converted = NEW(char, capacity), *in = text->data, *out = converted;
    bool ok = iconv(converter, &in, &in_left, &out, &out_left) != (size_t)-1;
    iconv_close(converter);
    text_free(text);
    *text = (Text){.data = converted, .length = (size_t)(out - converted), .capacity = capacity};
    return ok;
}

// Drops byte order marks, and makes line ends and no-break spaces plain.
static void append_plain(Text *text, const char *raw) {
    text_append(text, "");
    for (const char *at = raw; *at; at++) {
        if (string_starts_with(at, "\xEF\xBB\xBF")) {
            at += 2;
        } else if (string_starts_with(at, "\xC2\xA0")) {
            text_append(text, " ");
            at++;
        } else if (*at != '\r') {
            text_append_bytes(text, at, 1);
        } else if (at[1] != '\n') {
            text_append(text, "\n");
        }
    }
}

bool ini_read_text(const char *path, Text *text, Error *err) {
    Text raw = {0};
    bool ok = file_read(path, MAX_INI_BYTES, &raw, err);
    bool utf16 = ok && (string_starts_with(raw.data, "\xFF\xFE") ||
                        string_starts_with(raw.data, "\xFE\xFF"));
    if (ok && ((utf16 && !convert_from_utf16(&raw)) || strlen(raw.data) != raw.length)) {
        ok = error_input(err, "%s: not a text file; save it as UTF-8", path);
    }
    if (ok) append_plain(text, raw.data);
    text_free(&raw);
    return ok;
}

static bool is_quote(char c) {
    return c == '"' || c == '\'';
}

size_t ini_span(const char *text, const char *stops) {
    const char *at = text;
    for (; *at && !strchr(stops, *at); at++) {
        if (!is_quote(*at) || (at != text && !strchr(" \t\n=:,[", at[-1]))) continue;
        const char *end = at + 1 + strcspn(at + 1, *at == '"' ? "\"\n" : "'\n");
        if (*end == *at) at = end;
    }
    return (size_t)(at - text);
}

static char *trimmed(const char *text, size_t length) {
    for (; length && strchr(spaces, *text); length--) text++;
    while (length && strchr(spaces, text[length - 1])) length--;
    return string_format("%.*s", (int)length, text);
}

char *ini_unquote(const char *text, size_t length) {
    char *word = trimmed(text, length);
    length = strlen(word);
    if (length >= 2 && is_quote(word[0]) && strchr(word + 1, word[0]) == word + length - 1) {
        memmove(word, word + 1, length - 2);
        word[length - 2] = '\0';
    }
    return word;
}

// A comment starts with # or ; at the start of the line or after a space.
static char *without_comment(const char *line) {
    size_t end = ini_span(line, "#;");
    while (line[end] && end && !strchr(spaces, line[end - 1])) {
        end += 1 + ini_span(line + end + 1, "#;");
    }
    return trimmed(line, end);
}

typedef struct {
    Ini *ini;
    char *section;
    int section_line, line;
    bool in_entry;       // the last entry may still be continued
    bool must_continue;  // its last line ended with a backslash
    size_t entry_indent; // of its key
} Parser;

// The length of the key before = or :, or 0.
static size_t key_length(const char *line) {
    size_t length = 0;
    while (isalnum((unsigned char)line[length]) || (line[length] & 0x80) ||
           (line[length] && strchr("_-. \t\"'", line[length]))) {
        length++;
    }
    return line[length] == '=' || line[length] == ':' ? length : 0;
}

static bool continues_entry(const Parser *parser, const char *line, size_t indent) {
    if (!parser->in_entry) return false;
    if (parser->must_continue) return true;
    if (line[0] == '[') return false;
    const Text *value = &parser->ini->entries[parser->ini->count - 1].value;
    bool deeper = indent > parser->entry_indent;
    if (key_length(line)) return deeper && value->length == 0;
    return deeper || line[0] == ']' || (value->length && value->data[value->length - 1] == ',');
}

static void append_value(Parser *parser, const char *part) {
    Text *value = &parser->ini->entries[parser->ini->count - 1].value;
    if (value->length && !parser->must_continue) text_append(value, "\n");
    parser->must_continue = string_ends_with(part, "\\");
    text_append_bytes(value, part, strlen(part) - parser->must_continue);
}

static bool start_section(Parser *parser, const char *line, Error *err) {
    if (!string_ends_with(line, "]")) return error_input(err, "a heading must end with ]");
    free(parser->section);
    parser->section = ini_unquote(line + 1, strlen(line) - 2);
    parser->section_line = parser->line;
    parser->in_entry = false;
    return true;
}

static bool start_entry(Parser *parser, const char *line, size_t indent, Error *err) {
    size_t length = key_length(line);
    if (!length) return error_input(err, "expected 'name = value', not '%.80s'", line);
    Ini *ini = parser->ini;
    ini->entries = grow(ini->entries, &ini->capacity, ini->count + 1, sizeof *ini->entries);
    ini->entries[ini->count++] = (IniEntry){.section = string_copy(parser->section),
                                            .section_line = parser->section_line,
                                            .key = ini_unquote(line, length),
                                            .line = parser->line};
    parser->in_entry = true;
    parser->entry_indent = indent;
    const char *value = line + length + 1;
    append_value(parser, value + strspn(value, spaces));
    return true;
}

static bool parse_line(Parser *parser, const char *start, size_t length, Error *err) {
    enum { LONGEST_HEADING = 128 }; // every entry keeps a copy
    char *raw = string_format("%.*s", (int)length, start), *line = without_comment(raw);
    size_t indent = strspn(raw, spaces);
    bool ok = true;
    if (!line[0]) {
        parser->must_continue = false;
    } else if (continues_entry(parser, line, indent)) {
        append_value(parser, line);
    } else if (line[0] == '[' && strlen(line) <= LONGEST_HEADING) {
        ok = start_section(parser, line, err);
    } else {
        ok = start_entry(parser, line, indent, err);
    }
    free(line);
    free(raw);
    return ok;
}

bool ini_parse(Ini *ini, const char *text, const char *path, Error *err) {
    Parser parser = {.ini = ini, .section = string_copy("")};
    bool ok = true;
    while (ok && *text) {
        size_t length = strcspn(text, "\n");
        parser.line++;
        ok =
            parse_line(&parser, text, length, err) || error_prefix(err, "%s:%d", path, parser.line);
        text += length + (text[length] == '\n');
    }
    free(parser.section);
    return ok;
}

void ini_free(Ini *ini) {
    for (size_t i = 0; i < ini->count; i++) {
        free(ini->entries[i].section);
        free(ini->entries[i].key);
        text_free(&ini->entries[i].value);
    }
    free(ini->entries);
    *ini = (Ini){0};
}
