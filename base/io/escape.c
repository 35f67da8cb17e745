#include "base/io/escape.h"

#include <ctype.h>
#include <string.h>

void escape_for_terminal(Text *out, const char *text) {
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        bool c1_control = at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0;
        if (c1_control || *at == 0x7f || *at < ' ') {
            at += c1_control;
            text_printf(out, "\\x%02x", *at);
        } else {
            text_append_bytes(out, (const char *)at, 1);
        }
    }
}

static char *printable(const char *text) {
    Text copy = {0};
    escape_for_terminal(&copy, text);
    return text_take(&copy);
}

void escape_for_markdown(Text *out, const char *text) {
    char *plain = printable(text);
    for (const char *at = plain; *at; at++) {
        bool inside_word =
            at > plain && isalnum((unsigned char)at[-1]) && isalnum((unsigned char)at[1]);
        bool ends_link_text =
            *at == ']' && at[1] && strchr("([:", at[1]); // "[2.4, 3.1]" is no link
        if (strchr("\\`*<>|&~$#", *at) || ends_link_text || (*at == '_' && !inside_word))
            text_append(out, "\\");
        text_append_bytes(out, at, 1);
    }
    free(plain);
}

static const char *latex_command(char character) {
    switch (character) {
    case '\\': return "\\textbackslash{}";
    case '~': return "\\textasciitilde{}";
    case '^': return "\\textasciicircum{}";
    case '<': return "\\textless{}";
    case '>': return "\\textgreater{}";
    case '|': return "\\textbar{}";
    case '`': return "\\textasciigrave{}";
    case '"': return "\\texttt{\\char34}";
    // After \\ these would start its optional arguments.
    case '[': return "{[}";
    case '*': return "{*}";
    default: return NULL;
    }
}

void escape_for_latex(Text *out, const char *text) {
    char *plain = printable(text);
    for (const char *at = plain; *at; at++) {
        if (strchr("#$%&_{}", *at)) text_append(out, "\\");
        if (latex_command(*at)) {
            text_append(out, latex_command(*at));
        } else {
            text_append_bytes(out, at, 1);
        }
    }
    free(plain);
}

static bool reads_as_formula(const char *text) {
    if (!text[0] || !strchr("=+-@\t\r", text[0])) return false;
    char *end = NULL;
    strtod(text, &end);
    return *end || !isdigit((unsigned char)text[1]); // a signed number is harmless
}

void escape_for_csv(Text *out, const char *text) {
    bool quoted = strpbrk(text, ",\"\r\n") != NULL;
    if (quoted) text_append(out, "\"");
    if (reads_as_formula(text)) text_append(out, "'");
    for (const char *at = text; *at; at++) {
        if (*at == '"') text_append(out, "\"");
        text_append_bytes(out, at, 1);
    }
    if (quoted) text_append(out, "\"");
}

#define WORD_JOINER "\u2060" // invisible

// gnuplot copies these into SVG as they are, where they are markup or no XML at all.
static const char *const svg_traps[][2] = {{"&#", "&" WORD_JOINER "#"},
                                           {"]>", "]" WORD_JOINER ">"},
                                           {"\xef\xbf\xbe", "\ufffd"},
                                           {"\xef\xbf\xbf", "\ufffd"}};

// Returns the bytes that it took.
static size_t append_for_gnuplot(Text *out, const char *text) {
    for (size_t i = 0; i < COUNT_OF(svg_traps); i++) {
        if (!string_starts_with(text, svg_traps[i][0])) continue;
        text_append(out, svg_traps[i][1]);
        return strlen(svg_traps[i][0]);
    }
    if (strchr("`@\\", *text)) {
        text_printf(out, "\\%03o", *text);
    } else {
        text_printf(out, "%s%c", *text == '"' ? "\\" : "", *text);
    }
    return 1;
}

// Single quotes would not do: gnuplot's macro pass loses track of them after a backslash.
void escape_for_gnuplot(Text *out, const char *text) {
    char *plain = printable(text);
    text_append(out, "\"");
    for (const char *at = plain; *at;) at += append_for_gnuplot(out, at);
    text_append(out, "\"");
    free(plain);
}
