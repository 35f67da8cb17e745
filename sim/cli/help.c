#include "sim/cli/help.h"

#include "sim/experiment/build.h"

#include <string.h>

enum { PAGE_WIDTH = 80, TERM_WIDTH = 26 };

static const char purpose[] = "simulate and replay speculative decoding on MLA models";
static const char statuses[] =
    "Results go to standard output, progress and messages to standard error.\n"
    "Exit status: 0 success, 1 a regression or failed expectation, 2 bad usage or\n"
    "input, 3 failure while running.\n";

void help_entry(Text *out, const char *term, const char *explanation) {
    int column = (int)strlen(term) + 2;
    text_printf(out, "  %s", term);
    bool new_line = column + 2 > TERM_WIDTH;
    for (const char *word = explanation; *word; word += strspn(word, " ")) {
        int length = (int)strcspn(word, " ");
        if (new_line || (column > TERM_WIDTH && column + 1 + length > PAGE_WIDTH)) {
            text_append(out, "\n");
            column = 0;
            new_line = false;
        }
        int gap = max_int(TERM_WIDTH - column, 1);
        text_printf(out, "%*s%.*s", gap, "", length, word);
        column += gap + length;
        word += length;
    }
    text_append(out, "\n");
}

void help_overview(const Command *const *all, Text *out) {
    text_printf(out, "specsim: %s\n\nusage: specsim COMMAND [options]\n\ncommands:\n", purpose);
    const Command *command;
    for (size_t i = 0; (command = all[i]); i++) {
        text_printf(out, "  %-11s%s\n", command->name, command->summary);
    }
    text_printf(out,
                "\nTo start:  specsim init study && specsim run study/experiment.ini\n"
                "See also:  specsim COMMAND --help, specsim --version\n\n%s",
                statuses);
}

static void append_usage(const Command *command, Text *out) {
    text_printf(out, "specsim %s", command->name);
    if (command->operands) text_printf(out, " %s", command->operands);
    bool has_options = false;
    for (size_t i = 0; i < command->flag_count; i++) {
        const Flag *flag = &command->flags[i];
        if (flag->required) text_printf(out, " --%s %s", flag->name, flag->value);
        has_options |= !flag->required;
    }
    text_append(out, has_options ? " [options]\n" : "\n");
}

static void append_flag(const Flag *flag, Text *out) {
    Text term = {0};
    if (flag->letter) text_printf(&term, "-%c, ", flag->letter);
    text_printf(&term, "--%s", flag->name);
    if (flag->value) text_printf(&term, " %s", flag->value);
    char *explanation = string_format("%s%s", flag->help, flag->repeatable ? " (repeatable)" : "");
    help_entry(out, text_string(&term), explanation);
    free(explanation);
    text_free(&term);
}

void help_page(const Command *command, Text *out) {
    text_printf(out, "specsim %s: %s\n\nusage: ", command->name, command->summary);
    append_usage(command, out);
    if (command->details) text_printf(out, "\n%s", command->details);
    if (command->flag_count) text_append(out, "\noptions:\n");
    for (size_t i = 0; i < command->flag_count; i++) append_flag(&command->flags[i], out);
    if (command->more_help) {
        text_append(out, "\n");
        command->more_help(out);
    }
}

static void append_roff_verbatim(const char *lines, Text *out) {
    text_append(out, ".nf\n");
    for (const char *at = lines; *at; at++) {
        if (*at == '.' && (at == lines || at[-1] == '\n')) text_append(out, "\\&");
        switch (*at) {
        case '\\': text_append(out, "\\e"); break;
        case '-': text_append(out, "\\-"); break;
        case '\'': text_append(out, "\\(aq"); break;
        case '`': text_append(out, "\\(ga"); break;
        case '~': text_append(out, "\\(ti"); break;
        default: text_append_bytes(out, at, 1);
        }
    }
    text_append(out, ".fi\n");
}

void help_man_page(const Command *const *all, Text *out) {
    text_printf(out,
                ".\\\" -*- coding: utf-8 -*-\n.TH SPECSIM 1 \"\" \"specsim %s\"\n"
                ".SH NAME\nspecsim \\- %s\n.SH SYNOPSIS\n.B specsim\n.I COMMAND\n[options]\n"
                ".SH DESCRIPTION\n%s",
                build_version(), purpose, statuses);
    text_append(out, "The manual is in\n.I share/doc/specsim\nunder the prefix.\n.SH COMMANDS\n");
    const Command *command;
    for (size_t i = 0; (command = all[i]); i++) {
        Text page = {0};
        help_page(command, &page);
        text_printf(out, ".SS %s\n", command->name);
        append_roff_verbatim(text_string(&page), out);
        text_free(&page);
    }
}
