// inih is not used: outside Debian its 199-byte lines are fixed when it is compiled, and it knows
// no quotes, so a reader in front of it would have to do all that this file does.
#include "sim/experiment/ini.h"

#include "base/file.h"
#include "base/io/stream.h"

#include <ctype.h>
#include <string.h>

static const char spaces[] = " \t\n";

bool ini_read_text(const char *path, Text *text, Error *err) {
    if (folder_exists(path))
        return error_input(err, "%s is a folder; give an experiment's ini file", path);
    Stream stream = {0};
    bool ok = stream_open(&stream, path, err);
    for (int byte; ok && (byte = stream_take(&stream)) != EOF;) {
        if (byte == 0xC2 && stream_peek(&stream) == 0xA0) { // a no-break space, from a web page
            stream_take(&stream);
            byte = ' ';
        }
        text_append_bytes(text, &(char){(char)byte}, 1);
        if (!byte) {
            ok = error_input(err, "%s:%zu: not a text file", path, stream.line);
        } else if (text->length > MAX_INI_BYTES) {
            ok = error_input(err, "%s: larger than the limit of %s for an ini file", path,
                             byte_size(MAX_INI_BYTES).text);
        }
    }
    if (ok && stream.failure.kind != ERROR_NONE) {
        *err = stream.failure;
        ok = false;
    }
    stream_close(&stream);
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
