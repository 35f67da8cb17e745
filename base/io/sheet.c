#include "base/io/sheet.h"

#include "base/io/escape.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

struct SheetColumn {
    char *heading, *group; // the group may be NULL
    Alignment alignment;
    char **cells; // by row; NULL is empty
    size_t capacity;
    bool used;
};

static char *format_list(const char *format, va_list arguments) {
    char *text = NULL;
    return vasprintf(&text, format, arguments) < 0 ? string_copy("") : text;
}

void sheet_add_row(Sheet *sheet) {
    sheet->rows++;
}

static SheetColumn *column_for(Sheet *sheet, const char *heading, Alignment alignment) {
    for (size_t i = 0; i < sheet->column_count; i++) {
        SheetColumn *known = &sheet->columns[i];
        if (string_equals(known->heading, heading) && string_equals(known->group, sheet->group))
            return known;
    }
    sheet->columns =
        grow(sheet->columns, &sheet->capacity, sheet->column_count + 1, sizeof(SheetColumn));
    SheetColumn *column = &sheet->columns[sheet->column_count++];
    *column = (SheetColumn){.heading = string_copy(heading),
                            .group = sheet->group ? string_copy(sheet->group) : NULL,
                            .alignment = alignment};
    return column;
}

void sheet_put(Sheet *sheet, const char *heading, Alignment alignment, const char *format, ...) {
    SheetColumn *column = column_for(sheet, heading, alignment);
    column->cells = grow(column->cells, &column->capacity, sheet->rows, sizeof(char *));
    char **cell = &column->cells[sheet->rows - 1];
    free(*cell);
    va_list arguments;
    va_start(arguments, format);
    *cell = format_list(format, arguments);
    va_end(arguments);
    column->used |= **cell != '\0';
}

void sheet_free(Sheet *sheet) {
    for (size_t i = 0; i < sheet->column_count; i++) {
        SheetColumn *column = &sheet->columns[i];
        for (size_t row = 0; row < column->capacity; row++) free(column->cells[row]);
        free(column->cells);
        free(column->heading);
        free(column->group);
    }
    free(sheet->columns);
    *sheet = (Sheet){0};
}

typedef struct {
    void (*escape)(Text *out, const char *text);
    const char *line_start, *between, *line_end;
    bool one_heading; // so a group's name goes into each of its columns'
} Style;

static const Style *style_of(Format format) {
    static const Style text = {escape_for_terminal, "", "  ", "", false};
    static const Style markdown = {escape_for_markdown, "| ", " | ", " |", true};
    static const Style latex = {escape_for_latex, "", " & ", " \\\\", false};
    return format == FORMAT_MARKDOWN ? &markdown : format == FORMAT_LATEX ? &latex : &text;
}

static int count_characters(const Text *text) {
    int count = 0;
    for (size_t i = 0; i < text->length; i++) count += (text->data[i] & 0xc0) != 0x80;
    return count;
}

// Line 0 is the headings. Returns the cell's width in characters.
static int escaped_cell(const SheetColumn *column, size_t line, const Style *style, Text *cell) {
    const char *text = column->heading;
    if (line > 0) text = line <= column->capacity ? column->cells[line - 1] : NULL;
    text_clear(cell);
    if (line == 0 && column->group && style->one_heading) {
        style->escape(cell, column->group);
        text_append(cell, ": ");
    }
    style->escape(cell, text && text[0] ? text : "-");
    return count_characters(cell);
}

static int *column_widths(const Sheet *sheet, const Style *style) {
    int *widths = NEW(int, sheet->column_count);
    Text cell = {0};
    for (size_t i = 0; i < sheet->column_count; i++) {
        for (size_t line = 0; line <= sheet->rows; line++) {
            widths[i] = max_int(widths[i], escaped_cell(&sheet->columns[i], line, style, &cell));
        }
    }
    text_free(&cell);
    return widths;
}

static void write_line(const Sheet *sheet, size_t line, const Style *style, const int *widths,
                       Text *out) {
    Text cell = {0};
    const char *before = style->line_start;
    int padding = 0;
    for (size_t i = 0; i < sheet->column_count; i++) {
        const SheetColumn *column = &sheet->columns[i];
        if (!column->used) continue;
        int spare = widths[i] - escaped_cell(column, line, style, &cell);
        int left = column->alignment == ALIGN_RIGHT ? spare : 0;
        text_printf(out, "%*s%s%*s%s", padding, "", before, left, "", text_string(&cell));
        padding = spare - left;
        before = style->between;
    }
    text_printf(out, "%*s%s\n", style->line_end[0] ? padding : 0, "", style->line_end);
    text_free(&cell);
}

static void write_alignments(const Sheet *sheet, const char *left, const char *right, Text *out) {
    for (size_t i = 0; i < sheet->column_count; i++) {
        const SheetColumn *column = &sheet->columns[i];
        if (column->used) text_append(out, column->alignment == ALIGN_LEFT ? left : right);
    }
}

// The written columns of one group, or one that is in none.
typedef struct {
    size_t first, end;
    int count, width;
} ColumnSpan;

// The next from `first` on; its count is 0 after the last.
static ColumnSpan next_span(const Sheet *sheet, size_t first, const Style *style,
                            const int *widths) {
    while (first < sheet->column_count && !sheet->columns[first].used) first++;
    ColumnSpan span = {.first = first, .end = first};
    for (; span.end < sheet->column_count; span.end++) {
        const SheetColumn *column = &sheet->columns[span.end];
        if (span.count &&
            !(column->group && string_equals(column->group, sheet->columns[first].group)))
            break;
        if (column->used)
            span.width += widths[span.end] + (span.count++ ? (int)strlen(style->between) : 0);
    }
    return span;
}

// The line above the headings. In text, it widens a group that is narrower than its name.
static void write_groups(const Sheet *sheet, Format format, int *widths, Text *out) {
    const Style *style = style_of(format);
    Text line = {0}, rules = {0}, name = {0};
    size_t last_name_end = 0;
    int written = 0;
    for (ColumnSpan span = next_span(sheet, 0, style, widths); span.count;
         written += span.count, span = next_span(sheet, span.end, style, widths)) {
        const char *group = sheet->columns[span.first].group;
        text_clear(&name);
        style->escape(&name, group ? group : "");
        if (written) text_append(&line, style->between);
        int spare = span.width - count_characters(&name);
        if (format != FORMAT_LATEX) {
            widths[span.first] += max_int(-spare, 0);
            text_printf(&line, "%*s%s", max_int(spare, 0), "", text_string(&name));
        } else if (group) {
            text_printf(&line, "\\multicolumn{%d}{c}{%s}", span.count, text_string(&name));
            text_printf(&rules, "\\cmidrule(lr){%d-%d}", written + 1, written + span.count);
        }
        if (group) last_name_end = line.length;
    }
    if (last_name_end) {
        text_printf(out, "%.*s%s%s\n", (int)last_name_end, line.data, style->line_end,
                    text_string(&rules));
    }
    text_free(&line);
    text_free(&rules);
    text_free(&name);
}

void sheet_write(const Sheet *sheet, Format format, Text *out) {
    if (sheet->rows == 0) return;
    const Style *style = style_of(format);
    int *widths = column_widths(sheet, style);
    bool shrinks = format == FORMAT_LATEX && sheet->shrinks;
    if (shrinks) {
        text_append(out,
                    "{\\providecommand{\\resizebox}[3]{#3}\\setlength{\\tabcolsep}{3pt}\\noindent\n"
                    "\\resizebox{\\ifdim\\width>\\linewidth\\linewidth\\else\\width\\fi}{!}{%\n");
    }
    if (format == FORMAT_LATEX) {
        text_append(out, "\\begin{tabular}{");
        write_alignments(sheet, "l", "r", out);
        text_append(out, "}\n\\toprule\n");
    }
    if (!style->one_heading) write_groups(sheet, format, widths, out);
    write_line(sheet, 0, style, widths, out);
    if (format == FORMAT_LATEX) text_append(out, "\\midrule\n");
    if (format == FORMAT_MARKDOWN) {
        write_alignments(sheet, "|:---", "|---:", out);
        text_append(out, "|\n");
    }
    for (size_t line = 1; line <= sheet->rows; line++) write_line(sheet, line, style, widths, out);
    if (format == FORMAT_LATEX)
        text_printf(out, "\\bottomrule\n\\end{tabular}%s\n", shrinks ? "}}" : "");
    text_append(out, "\n");
    free(widths);
}

void note_write(Text *out, Format format, const char *text_format, ...) {
    va_list arguments;
    va_start(arguments, text_format);
    char *note = format_list(text_format, arguments);
    va_end(arguments);
    if (format == FORMAT_LATEX) text_append(out, "{\\footnotesize\\raggedright ");
    style_of(format)->escape(out, note);
    if (format == FORMAT_LATEX) text_append(out, "\\par}");
    text_append(out, format == FORMAT_MARKDOWN ? "\n\n" : "\n");
    free(note);
}

static void write_json(Text *out, const json_t *value) {
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(REAL_DIGITS));
    if (text) text_append(out, text);
    free(text);
}

static void write_scalar(Text *out, const json_t *value) {
    if (json_is_string(value)) {
        text_append(out, json_string_value(value));
    } else if (json_is_number(value)) {
        text_printf(out, "%.*g", json_is_real(value) ? REAL_DIGITS : 17, json_number_value(value));
    } else if (value && !json_is_null(value)) {
        write_json(out, value);
    }
}

void value_write(Text *out, const json_t *value) {
    if (!json_is_array(value)) write_scalar(out, value);
    for (size_t i = 0; i < json_array_size(value); i++) {
        const json_t *item = json_array_get(value, i);
        if (i) text_append(out, json_is_string(item) ? "; " : " ");
        write_scalar(out, item);
    }
}

static void write_csv_line(const json_t *columns, const json_t *object, Text *out) {
    Text cell = {0};
    const char *key, *before = "";
    json_t *unused;
    json_object_foreach((json_t *)columns, key, unused) {
        text_clear(&cell);
        value_write(&cell, json_object_get(object, key));
        text_append(out, before);
        escape_for_csv(out, text_string(&cell));
        before = ",";
    }
    text_append(out, "\n");
    text_free(&cell);
}

static void write_csv(const json_t *objects, Text *out) {
    json_t *columns = json_object();
    for (size_t i = 0; i < json_array_size(objects); i++) {
        const char *key;
        json_t *unused;
        json_object_foreach(json_array_get(objects, i), key, unused) {
            if (!json_object_get(columns, key)) json_put_text(columns, key, key);
        }
    }
    if (json_object_size(columns)) write_csv_line(columns, columns, out);
    for (size_t i = 0; i < json_array_size(objects); i++) {
        write_csv_line(columns, json_array_get(objects, i), out);
    }
    json_decref(columns);
}

void objects_write(const json_t *objects, Format format, Text *out) {
    if (format == FORMAT_CSV) {
        write_csv(objects, out);
        return;
    }
    for (size_t i = 0; i < json_array_size(objects); i++) {
        write_json(out, json_array_get(objects, i));
        text_append(out, "\n");
    }
}
