#include "sim/cli/look_flags.h"

#include "base/words.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#define INCH 72.0
#define LEAST_WIDTH_EMS 12

// A venue with one column has figures of half its width, and of all of it.
static const struct {
    const char *name;
    double narrow, wide; // points
    const char *font;
    double font_size;
} venues[] = {
    {"acm", 240, 7 * INCH, "Helvetica", 7.5},
    {"usenix", 240, 7 * INCH, "Times", 8},
    {"ieee", 3.5 * INCH, 7.16 * INCH, "Times", 8},
    {"icml", 3.25 * INCH, 6.75 * INCH, "Times", 8},
    {"mlsys", 3.25 * INCH, 6.75 * INCH, "Times", 8},
    {"acl", 3.03 * INCH, 6.3 * INCH, "Times", 8},
    {"neurips", 2.7 * INCH, 5.5 * INCH, "Times", 8},
    {"iclr", 2.7 * INCH, 5.5 * INCH, "Times", 8},
    {"colm", 2.7 * INCH, 5.5 * INCH, "Times", 8},
    {"slides", 6 * INCH, 12 * INCH, "Helvetica", 16},
};

static bool read_venue(const Arguments *arguments, Look *look, Error *err) {
    const char *name = flag_text(arguments, "venue", venues[0].name);
    Text names = {0};
    for (size_t i = 0; i < COUNT_OF(venues); i++) {
        text_printf(&names, "%s%s", i ? ", " : "", venues[i].name);
        if (!word_is(name, venues[i].name)) continue;
        look->narrow = venues[i].narrow;
        look->wide = venues[i].wide;
        look->font = venues[i].font;
        look->font_size = venues[i].font_size;
    }
    if (!look->font)
        error_set(err, ERROR_INPUT, "--venue: '%.80s' is not one of %s", name, text_string(&names));
    text_free(&names);
    return look->font != NULL;
}

// Leaves `points` alone if the flag was not given.
static bool flag_length(const Arguments *arguments, const char *name, double *points, Error *err) {
    static const struct {
        const char *name;
        double points;
    } units[] = {{"in", INCH}, {"cm", INCH / 2.54}, {"mm", INCH / 25.4}, {"pt", 1}, {"", INCH}};
    const char *word = flag_text(arguments, name, NULL);
    if (!word) return true;
    size_t unit = 0;
    while (!string_ends_with(word, units[unit].name)) unit++;
    char *number = string_format("%.*s", (int)(strlen(word) - strlen(units[unit].name)), word);
    bool ok = parse_real(number, 0, INFINITY, points, err);
    free(number);
    *points *= units[unit].points;
    if (ok && *points >= 0.5 * INCH && *points <= 30 * INCH) return true;
    return error_input(err,
                       "--%s takes 0.5 to 30 inches, as 3.3in, 8.4cm, 84mm or 240pt, not '%.80s'",
                       name, word);
}

// gnuplot copies the name into an SVG as it is.
static bool check_font(const char *font, Error *err) {
    bool plain = font[0] != '\0';
    for (const char *at = font; *at; at++)
        plain &= isalnum((unsigned char)*at) || strchr(" -", *at);
    return plain || error_input(err, "--font takes a family's name, of letters, digits, spaces and "
                                     "dashes; its size is --font-size");
}

bool flag_look(const Arguments *arguments, Look *look, Error *err) {
    int columns = 0;
    double width = 0;
    if (!read_venue(arguments, look, err) || !flag_int(arguments, "columns", 1, 2, &columns, err) ||
        !flag_length(arguments, "width", &width, err) ||
        !flag_length(arguments, "height", &look->height, err) ||
        !flag_real(arguments, "font-size", 4, 48, &look->font_size, err))
        return false;
    if (columns && width > 0) return error_input(err, "give --columns or --width, not both");
    if (columns) width = columns == 1 ? look->narrow : look->wide;
    if (width > 0) look->narrow = look->wide = width;
    if (look->narrow < LEAST_WIDTH_EMS * look->font_size) {
        return error_input(err, "text of %g points needs a --width of at least %.2f inches",
                           look->font_size, LEAST_WIDTH_EMS * look->font_size / INCH);
    }
    look->font = flag_text(arguments, "font", look->font);
    look->without_notes = flag_given(arguments, "no-notes");
    return check_font(look->font, err);
}
