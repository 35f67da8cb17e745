#include "analysis/figures/style.h"

#include "analysis/figures/frame.h"

// Okabe and Ito's colours, but for grey in place of yellow. Marker and dash alone also tell the
// series apart, and open markers let series that coincide show through.
static const struct {
    const char *colour, *dash;
    int marker;
    double size;
} series_styles[MAX_SERIES] = {
    {"#0072B2", "solid", 6, 1.0},      {"#D55E00", "(6,3)", 4, 0.9},
    {"#009E73", "(9,3,2,3)", 8, 1.15}, {"#000000", "(3,3)", 2, 0.9},
    {"#CC79A7", "(12,4)", 12, 1.15},   {"#E69F00", "solid", 10, 1.15},
    {"#56B4E9", "(6,3)", 7, 0.8},      {"#666666", "(9,3,2,3)", 5, 0.75},
};

// Each terminal has its own idea of a point; the factors, and text's `drop`, make text, lines and
// markers agree.
static const char terminals[] =
    "do for [format in formats] {\n"
    "if (format eq 'pdf') {\n"
    "    set terminal pdfcairo noenhanced size width/72.,height/72. font font.',10' \\\n"
    "        fontscale 0.075*font_size linewidth 0.85 dashlength 1.3\n"
    "    marker = 0.52; drop = 0\n"
    "}\n"
    "if (format eq 'svg') {\n"
    "    set terminal svg noenhanced size 2*width,2*height font font.',10' \\\n"
    "        fontscale 0.2*font_size linewidth 1 dashlength 1 background 'white'\n"
    "    marker = 0.95; drop = 0.9\n"
    "}\n"
    "if (format eq 'png') {\n"
    "    zoom = dots_per_inch/72.\n"
    "    set terminal pngcairo noenhanced size int(zoom*width),int(zoom*height) font font.',10' "
    "\\\n"
    "        fontscale 0.075*font_size*zoom linewidth 0.42*zoom dashlength 0.65*zoom\n"
    "    marker = 0.55*zoom; drop = 0\n"
    "}\n"
    "set output name.'.'.format\n";

void style_begin(const char *name, const char *formats, double width, double height, Text *out) {
    text_printf(out,
                "# To restyle, edit this file and run 'gnuplot %s.gp' in its folder.\n"
                "name = '%s'\nformats = '%s'\nwidth = %g; height = %g  # points\n"
                "font = 'Helvetica'; font_size = %g; small = ',%g'; dots_per_inch = 300\n",
                name, name, formats, width, height, FONT_SIZE, 10 * NOTE_FONT_SIZE / FONT_SIZE);
    text_append(out, "colours = '");
    for (int i = 0; i < MAX_SERIES; i++)
        text_printf(out, "%s%s", series_styles[i].colour, i + 1 < MAX_SERIES ? " " : "'\n");
    text_append(
        out, "# These differ in lightness too, for grey print.\n"
             "fills = '#005A94 #F5C766 #000000 #2FB592 #FFFFFF'\n\n"
             "set encoding utf8\nset datafile separator comma\ndata = name.'.csv'\n"
             "# Columns: panel, series, x, y, y_low, y_high, and y_model or y_start.\n"
             "of(panel, series, value) = column(1) == panel && column(2) == series ? value : NaN\n"
             "# For a character that no font of this machine has.\n"
             "lacking(character) = format eq 'svg' ? character : '?'\n"
             "at_x(points) = 1.*points/width\nat_y(points) = 1 - 1.*points/height\n\n");
    text_append(out, terminals);
    for (int i = 0; i < MAX_SERIES; i++) {
        text_printf(
            out, "set style line %d lc rgb word(colours, %d) lw 1.6 dt %s pt %d ps %g*marker\n",
            i + 1, i + 1, series_styles[i].dash, series_styles[i].marker, series_styles[i].size);
    }
    text_printf(out,
                "set style line %d lc rgb '#555555' lw 1.3 dt (1.5,4)\n"
                "set style line %d lc rgb '#555555' lw 1\n",
                GUIDE_STYLE, REFERENCE_STYLE);
    text_append(out, "set border 3 lw 1\nset tics nomirror out scale 0.5,0\n"
                     "set style fill solid 1 border lc rgb 'black'\nunset key\nset multiplot\n");
}

void style_end(Text *out) {
    text_append(out, "unset multiplot\nunset output\n}\n");
}
