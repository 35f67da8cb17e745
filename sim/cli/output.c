#include "sim/cli/output.h"

#include "base/clock.h"
#include "base/io/escape.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { BAR_WIDTH = 20, DEFAULT_COLUMNS = 80 };
static const double TERMINAL_INTERVAL_S = 0.1, LOG_INTERVAL_S = 10, FIRST_ESTIMATE_S = 1;

// There is one standard error, so there is one bar.
static struct {
    bool started, on_screen, terminal;
    bool records; // for a program that draws the bar; no message holds a raw record separator
    double shown_s, done;
    double start_s, start_done; // where the time left is estimated from
} bar;

static void clear_bar(void) {
    if (bar.on_screen) fputs("\r\033[K", stderr);
    bar.on_screen = false;
}

// Keeps the newlines.
static void append_printable(Text *out, const char *lines) {
    while (*lines) {
        int length = (int)strcspn(lines, "\n");
        char *line = string_format("%.*s", length, lines);
        escape_for_terminal(out, line);
        free(line);
        lines += length;
        if (*lines) text_append_bytes(out, lines++, 1);
    }
}

void print_text(const Text *text) {
    clear_bar();
    fwrite(text_string(text), 1, text->length, stdout);
}

void print_sheet(const Sheet *sheet) {
    Text text = {0};
    sheet_write(sheet, FORMAT_TEXT, &text);
    print_text(&text);
    text_free(&text);
}

void print_json_line(const json_t *value) {
    clear_bar();
    json_dumpf(value, stdout, JSON_ENCODE_ANY | JSON_REAL_PRECISION(REAL_DIGITS));
    putchar('\n');
}

__attribute__((nonnull(3))) static void print_printable(FILE *stream, const char *prefix,
                                                        const char *format, va_list arguments) {
    char *message = NULL;
    if (vasprintf(&message, format, arguments) < 0) message = NULL;
    Text line = {0};
    append_printable(&line, message ? message : format);
    clear_bar();
    fprintf(stream, "%s%s\n", prefix, text_string(&line));
    text_free(&line);
    free(message);
}

void print_line(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_printable(stdout, "", format, arguments);
    va_end(arguments);
}

void print_message(const char *format, ...) {
    fflush(stdout); // keeps the order where both go to one file
    va_list arguments;
    va_start(arguments, format);
    print_printable(stderr, "specsim: ", format, arguments);
    va_end(arguments);
}

void print_messages(const Text *lines) {
    for (const char *line = text_string(lines); *line;) {
        int length = (int)strcspn(line, "\n");
        if (length) print_message("%.*s", length, line);
        line += length + (line[length] == '\n');
    }
}

static void append_time_left(Text *line, double elapsed_s, double done) {
    if (done <= bar.start_done || elapsed_s < FIRST_ESTIMATE_S) return;
    long left = (long)(elapsed_s * (1 - done) / (done - bar.start_done) + 0.5);
    if (left >= 3600) {
        text_printf(line, ", %ld h %02ld min left", left / 3600, left / 60 % 60);
    } else {
        text_printf(line, ", %ld:%02ld left", left / 60, left % 60);
    }
}

static void draw_bar(double done, const char *line) {
    struct winsize size = {0};
    bool known = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
    int room = (known ? size.ws_col : DEFAULT_COLUMNS) - BAR_WIDTH - (int)sizeof "[] ";
    char cells[BAR_WIDTH + 1] = "";
    for (int i = 0; i < BAR_WIDTH; i++) cells[i] = i + 1 <= done * BAR_WIDTH ? '#' : '.';
    fprintf(stderr, "\r[%s] %.*s\033[K", cells, max_int(room, 0), line);
    bar.on_screen = true;
}

void progress_show(double done, const char *label) {
    double now = clock_seconds();
    if (!bar.started) {
        bar.started = true;
        bar.terminal = isatty(STDERR_FILENO) && !string_equals(getenv("TERM"), "dumb");
        bar.records = string_equals(getenv("SPECSIM_PROGRESS"), "records");
        bar.start_s = bar.shown_s = now;
        bar.start_done = bar.done = 0;
    }
    if (done < bar.done) { // a new phase, with a pace of its own
        bar.start_s = now;
        bar.start_done = done;
    }
    bar.done = done;
    bool watched = bar.terminal || bar.records;
    if (now - bar.shown_s < (watched ? TERMINAL_INTERVAL_S : LOG_INTERVAL_S)) return;
    bar.shown_s = now;
    Text line = {0};
    text_printf(&line, "%3.0f%%", 100 * done);
    append_time_left(&line, now - bar.start_s, done);
    text_append(&line, "  ");
    escape_for_terminal(&line, label);
    if (bar.records) {
        fprintf(stderr, "\036%.4f %s\n", done, text_string(&line));
    } else if (bar.terminal) {
        draw_bar(done, text_string(&line));
    } else {
        print_message("%s", text_string(&line));
    }
    text_free(&line);
}

void progress_end(void) {
    clear_bar();
    bar.started = false;
}
