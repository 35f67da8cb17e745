
# From here on, every script is the same. It places the parts itself, in points from the top left
# corner, because gnuplot would place them differently in each format.

set encoding utf8
set datafile separator comma
data = name.'.csv'
# Columns: panel, series, x, y, y_low, y_high, and y_model or y_start.
of(panel, series, value) = column(1) == panel && column(2) == series ? value : NaN
larger(a, b) = a > b ? a : b
smaller(a, b) = a < b ? a : b

# The width of text in ems, after DejaVu Sans, the widest of the usual fonts.
fixed_pitch = strstrt(font, 'Mono') || strstrt(font, 'Courier')
letter_ems(c) = !strstrt(' !"#$%&()*+,-./0123456789:;<=>?[]_{|}~µ×−éabcdefghijklmnopqrstuvwxyz', c) \
    ? (strstrt('ABCDEFGHIJKLNOPQRSTUVXYZ', c) ? 0.72 : 1) : fixed_pitch ? 0.61 \
    : strstrt('ijl.,:;|/ ', c) ? 0.31 : strstrt('frt()[]-!', c) ? 0.39 \
    : strstrt('mw%', c) ? 0.95 : strstrt('=<>+#&~×−', c) ? 0.84 : 0.62
ems(s) = sum [letter=1:strlen(s)] letter_ems(s[letter:letter])
span(s) = font_size*ems(s)

# Text without its middle, if it is wider than the room in ems.
ends(s, n) = s[1:n].'…'.s[strlen(s)-n+1:*]
shrunk(s, room, n) = n <= 1 || ems(ends(s, n)) <= room ? ends(s, larger(n, 1)) : shrunk(s, room, n-1)
fitted(s, room) = ems(s) <= room ? s : shrunk(s, room, int(strlen(s)*room/ems(s)/2))

# Text broken into lines, at the separator if that is enough, or else at spaces.
gap_after(s, at, sep) = at < strlen(s) && strstrt(s[at+1:*], sep) \
    ? at + strstrt(s[at+1:*], sep) + strlen(sep) - 1 : strlen(s) + 1
last_gap(s, room, at, sep) = at > strlen(s) || ems(s[1:gap_after(s, at, sep)-1]) > room \
    ? at : last_gap(s, room, gap_after(s, at, sep), sep)
broken(s, room, at, sep) = (sep eq ' ' ? fitted(s[1:at-1], room) : wrapped(s[1:at-1], room, ' ')) \
    .(at >= strlen(s) ? '' : "\n".wrapped(s[at+1:*], room, sep))
wrapped(s, room, sep) = ems(s) <= room ? s \
    : broken(s, room, last_gap(s, room, gap_after(s, 1, sep), sep), sep)
rest(s) = strstrt(s, "\n") ? s[strstrt(s, "\n")+1:*] : ''
count(s) = s eq '' ? 0 : 1 + count(rest(s))
nth(s, n) = n > 1 ? nth(rest(s), n-1) : strstrt(s, "\n") ? s[1:strstrt(s, "\n")-1] : s

# Given a character that no font has, gnuplot would draw a box across the whole PDF or PNG.
shown(s) = lacking eq '' || format eq 'svg' || s eq '' ? s \
    : strlen(s) > 1 ? shown(s[1:strlen(s)/2]).shown(s[strlen(s)/2+1:*]) : strstrt(lacking, s) ? '?' : s

unit = font_size/7.5; leading = 9.5*unit; note_leading = 7.5*unit; gap = 5*unit; edge = 3.
text_room = (width - 2*edge)/font_size

# The legend flows into centred lines, as narrow as its fewest lines allow.
sample(i) = legend_style[i] == 0 ? 0 : (kind eq 'lines' || legend_style[i] == 20 ? 20 : 7)*unit
array entry[entries+1]; array entry_width[entries+1]
do for [i=1:entries] {
    entry[i] = fitted(legend[i], text_room - (sample(i) + edge)/font_size)
    entry_width[i] = span(entry[i]) + (sample(i) > 0 ? sample(i) + edge : 0) + 9*unit
}
used(from, to) = (sum [item=from:to] entry_width[item]) - 9*unit
line_end(from, to, room) = to < entries && used(from, to+1) <= room ? line_end(from, to+1, room) : to
legend_lines(from, room) = from > entries ? 0 : 1 + legend_lines(line_end(from, from, room) + 1, room)
legend_room = width - 2*edge
while (legend_room > gap && legend_lines(1, legend_room - gap) == legend_lines(1, width - 2*edge)) {
    legend_room = legend_room - gap
}

# An axis is its ends, whether it is logarithmic, and the label and the value of each tick.
ticks(axis) = (words(axis) - 3)/2
tick_label(axis, i) = word(axis, 2*i + 2)
number(axis, i) = real(word(axis, i))
along(axis, v) = number(axis, 3) > 0 ? log(v/number(axis, 1))/log(number(axis, 2)/number(axis, 1)) \
    : (v - number(axis, 1))/(number(axis, 2) - number(axis, 1))

array row_name[rows+1]; array heading[panels]
names = 0
do for [i=1:rows] {
    row_name[i] = fitted(row[i], 0.45*text_room); names = larger(names, span(row_name[i]))
}
do for [p=1:panels] {
    do for [i=1:ticks(y_axis[p])] { names = larger(names, span(tick_label(y_axis[p], i))) }
}
names = names + gap
down = ceil(1.*panels/larger(1, int(width/((rows ? 20. : 15.5)*font_size))))
across = ceil(1.*panels/down)
between = rows ? 3*gap : names + 2*gap
level = wrapped(x_label, text_room, ' ')
small_print = wrapped(caveats, text_room/0.8, ' ')
small_print = small_print.(small_print ne '' && notes ne '' ? "\n" : '').wrapped(notes, text_room/0.8, ' ')
top = edge + leading*legend_lines(1, legend_room)
bottom = leading*count(level) + gap + note_leading*count(small_print) + edge

# The upright label takes width from the panels, whose titles then take height from it.
upright = y_label
do for [pass=1:3] {
    left = 2*edge + leading*count(upright) + names
    panel_width = larger(font_size, (width - left - 2*gap - (across - 1)*between)/across)
    title_lines = 0
    do for [p=1:panels] {
        heading[p] = wrapped(titles[p], (panel_width + gap)/font_size, ', ')
        title_lines = larger(title_lines, count(heading[p]))
    }
    above = leading*title_lines + gap; below = leading + edge
    margins = top + down*(above + below) + bottom
    usual = rows ? larger(32*unit, rows*unit*larger(12.5, 3.5*marks_in_a_row + 5)) \
        : smaller(larger(0.72*panel_width, 80*unit), 125*unit)
    least = rows ? rows*font_size : 4*font_size
    panel_height = height > 0 ? larger(least, (height - margins)/down) : usual
    if (pass < 3) { upright = wrapped(y_label, (down*(panel_height + above + below) + gap)/font_size, ' ') }
}
page_height = height > 0 && panel_height > least ? height : ceil(margins + down*panel_height)
if (height > 0 && page_height > height + 1) {
    print sprintf('warning: %s does not fit its height, and is %.2f inches tall', name, page_height/72.)
}
at_x(points) = 1.*points/width
at_y(points) = 1 - 1.*points/page_height
middle(points) = at_y(points + drop*unit)

do for [format in formats] {
    # Each terminal has its own idea of a point. These make text, lines and markers agree.
    if (format eq 'pdf') {
        set terminal pdfcairo noenhanced size width/72.,page_height/72. font font.',10' \
            fontscale 0.075*font_size linewidth 0.85*unit dashlength 1.3
        marker = 0.52*unit; drop = 0
    }
    if (format eq 'svg') {
        set terminal svg noenhanced size 2*width,2*page_height font font.',10' \
            fontscale 0.2*font_size linewidth unit dashlength 1 background 'white'
        marker = 0.95*unit; drop = 0.9
    }
    if (format eq 'png') {
        zoom = dots_per_inch/72.
        set terminal pngcairo noenhanced size int(zoom*width + 0.5),int(zoom*page_height + 0.5) \
            font font.',10' fontscale 0.075*font_size*zoom linewidth 0.42*zoom*unit dashlength 0.65*zoom
        marker = 0.55*zoom*unit; drop = 0
    }
    set output name.'.'.format
    do for [i=1:words(colours)] {
        eval sprintf('set style line i lc rgb word(colours, i) lw 1.6 dt %s pt %s ps %s*marker', \
            word(dashes, i), word(markers, i), word(marker_sizes, i))
    }
    set style line 20 lc rgb '#555555' lw 1.3 dt (1.5,4)
    set style line 21 lc rgb '#555555' lw 1
    set border 3 lw 1
    set style fill solid 1 border lc rgb 'black'
    unset key
    set multiplot

    first_entry = 1; y = edge + leading/2
    while (first_entry <= entries) {
        last_entry = line_end(first_entry, first_entry, legend_room)
        x = (width - used(first_entry, last_entry))/2
        do for [i=first_entry:last_entry] {
            look = legend_style[i]; x_end = x + sample(i)
            if (look == 0) {
                set label shown(entry[i]) at screen at_x(x + span(entry[i])),middle(y) right
            } else {
                set label shown(entry[i]) at screen at_x(x_end + edge),middle(y) left
            }
            if (look > 0 && kind eq 'stacks') {
                set object rectangle from screen at_x(x),at_y(y - 3*unit) \
                    to screen at_x(x_end),at_y(y + 3*unit) fc rgb word(fills, look) lw 0.6 noclip
            }
            if (look == 20 || (look > 0 && kind eq 'lines')) {
                set arrow from screen at_x(x),at_y(y) to screen at_x(x_end),at_y(y) nohead ls look
            }
            if (look > 0 && look < 20 && kind ne 'stacks') {
                set label '' at screen at_x((x + x_end)/2),at_y(y) point ls look
            }
            x = x + entry_width[i]
        }
        first_entry = last_entry + 1; y = y + leading
    }

    y = page_height - bottom
    reach = 0
    do for [i=1:count(upright)] { reach = larger(reach, span(nth(upright, i))/2) }
    do for [i=1:count(upright)] {
        set label shown(nth(upright, i)) center rotate by 90 \
            at screen at_x(edge + leading*(i - 0.5)),at_y(larger((top + above + y - below)/2, top + reach))
    }
    do for [i=1:count(level)] {
        x = smaller((left + width - 2*gap)/2, width - edge - span(nth(level, i))/2)
        set label shown(nth(level, i)) at screen at_x(x),middle(y + leading*(i - 0.5) + unit) center
    }
    y = y + leading*count(level) + gap
    do for [i=1:count(small_print)] {
        set label shown(nth(small_print, i)) left font ',8' tc rgb '#444444' \
            at screen at_x(edge),middle(y + note_leading*(i - 0.5))
    }

    do for [p=1:panels] {
        x = left + ((p - 1)%across)*(panel_width + between)
        y = top + above + ((p - 1)/across)*(above + panel_height + below)
        set margins at screen at_x(x), at screen at_x(x + panel_width), \
            at screen at_y(y + panel_height), at screen at_y(y)
        do for [i=1:count(heading[p])] {
            set label shown(nth(heading[p], i)) center \
                at screen at_x(x + panel_width/2),middle(y - leading*(count(heading[p]) - i + 0.6))
        }

        # A tick is left out where its label would touch the one before.
        unset logscale; unset grid
        do for [side in rows ? 'x' : 'x y'] {
            axis = side eq 'x' ? x_axis[p] : y_axis[p]
            kept = ''; free_from = -1e9
            do for [i=1:ticks(axis)] {
                place = along(axis, number(axis, 2*i + 3))*(side eq 'x' ? panel_width : panel_height)
                half = side eq 'x' ? span(tick_label(axis, i))/2 + unit : 0.6*font_size
                if (place - half >= free_from) {
                    kept = kept.sprintf("%s'%s' %s", kept eq '' ? '' : ', ', tick_label(axis, i), \
                        word(axis, 2*i + 3))
                    free_from = place + half
                }
            }
            eval sprintf('set %srange [%s:%s]', side, word(axis, 1), word(axis, 2))
            if (number(axis, 3) > 0) { eval 'set logscale '.side }
            eval sprintf('set %stics nomirror out scale 0.5,0 offset %s (%s)', side, \
                side eq 'x' ? '0,0.35-drop/10.' : '0.5,-drop/10.', kept)
        }
        eval sprintf("set grid %stics back lt 1 lc rgb '#E2E2E2' lw 0.8", rows ? 'x' : 'y')

        # Rows are named by labels, because gnuplot reads the name of a tick as a format.
        if (rows) { set yrange [rows+0.5:0.5]; unset ytics }
        do for [i=1:rows] {
            if ((p - 1)%across == 0) {
                set label shown(row_name[i]) right \
                    at screen at_x(x - 4*unit),middle(y + panel_height*(i - 0.5)/rows)
            }
            if (kind eq 'dots' && i%2 == 0) {
                set object rectangle from graph 0, first i-0.5 to graph 1, first i+0.5 \
                    behind fc rgb '#F3F3F3' fs solid 1 noborder
            }
        }
        if (reference[p] ne '') {
            eval sprintf(rows ? 'set arrow from first %s, graph 0 to first %s, graph 1' \
                : 'set arrow from graph 0, first %s to graph 1, first %s', reference[p], reference[p]) \
                .' nohead back ls 21'
        }
        eval plots[p]
        unset label; unset arrow; unset object
    }
    unset multiplot
    unset output
}
