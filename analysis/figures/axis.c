#include "analysis/figures/axis.h"

#include <math.h>
#include <stdio.h>

#define MARGIN 0.05         // of the range, at each end
#define LOGARITHMIC_SPAN 20 // the largest value over the least, from which times get a log axis
#define UNSHARED_SPAN 4     // one panel's largest value over another's
#define USUAL_TICKS 5.

typedef struct {
    double low, high;
} ValueRange;

static void span_include(ValueRange *span, double value) {
    if (!isfinite(value)) return;
    span->low = fmin(span->low, value);
    span->high = fmax(span->high, value);
}

static void add_tick(Axis *axis, double value) {
    bool inside = value >= axis->low && value <= axis->high;
    if (inside && axis->tick_count < MAX_TICKS) axis->ticks[axis->tick_count++] = value;
}

ShortText tick_label(const Axis *axis, double value) {
    ShortText label;
    const char *sign = value < 0 ? "−" : "";
    bool kibi = value >= 1024 && fmod(value, 1024) == 0 && fmod(value, 1000) != 0;
    if (axis->decimals) {
        snprintf(label.text, sizeof label.text, "%s%.*f", sign, axis->decimals, fabs(value));
    } else {
        snprintf(label.text, sizeof label.text, "%s%.6g%s", sign, fabs(value) / (kibi ? 1024 : 1),
                 kibi ? "K" : "");
    }
    return label;
}

static Axis padded(ValueRange span, bool logarithmic) {
    if (logarithmic) {
        double factor = fmax(pow(span.high / span.low, MARGIN), 1.05);
        return (Axis){.low = span.low / factor, .high = span.high * factor, .logarithmic = true};
    }
    double margin = MARGIN * (span.high - span.low);
    if (margin <= 1e-9 * fabs(span.high)) margin = span.high != 0 ? 0.1 * fabs(span.high) : 1;
    return (Axis){.low = span.low - margin, .high = span.high + margin};
}

static void add_round_ticks(Axis *axis) {
    static const double steps[] = {1, 2, 5, 10};
    double rough = (axis->high - axis->low) / USUAL_TICKS;
    double decade = pow(10, floor(log10(rough)));
    size_t choice = 0;
    while (choice + 1 < COUNT_OF(steps) && 1.2 * steps[choice] * decade < rough) choice++;
    double step = steps[choice] * decade, first = ceil(axis->low / step);
    axis->decimals = max_int(0, (int)ceil(-log10(step) - 1e-9));
    for (int i = 0; i < MAX_TICKS; i++) add_tick(axis, (first + i) * step);
}

static void add_decade_ticks(Axis *axis) {
    double decades = log10(axis->high / axis->low);
    int stride = (int)ceil(decades / (1.5 * USUAL_TICKS));
    for (int power = (int)floor(log10(axis->low)); power <= log10(axis->high); power += stride) {
        double decade = pow(10, power);
        add_tick(axis, decade);
        if (3 * decades <= 1.5 * USUAL_TICKS) {
            add_tick(axis, 2 * decade);
            add_tick(axis, 5 * decade);
        } else if (2 * decades <= 1.5 * USUAL_TICKS) {
            add_tick(axis, 3 * decade);
        }
    }
}

// Whether the values are spaced more like 1, 2, 4, 8 than like 1, 2, 3, 4.
static bool is_geometric(Sample *values) {
    double low = sample_quantile(values, 0), high = sample_quantile(values, 1);
    if (!(low > 0 && high >= 8 * low)) return false;
    double middle = sample_quantile(values, 0.5);
    return values->count > 2 && fabs(middle - sqrt(low * high)) < (low + high) / 2 - middle &&
           (high >= 16 * low || values->values[1] == 2 * low);
}

static Sample distinct_x(const Page *page) {
    Sample values = {0};
    for (size_t i = 0; i < page->count; i++) sample_add(&values, page->marks[i].x);
    sample_quantile(&values, 0);
    size_t all = values.count;
    values.count = 0;
    for (size_t i = 0; i < all; i++) {
        if (i == 0 || values.values[i] != values.values[values.count - 1])
            values.values[values.count++] = values.values[i];
    }
    return values;
}

Axis x_axis(const Page *page) {
    Sample values = distinct_x(page);
    ValueRange span = {sample_quantile(&values, 0), sample_quantile(&values, 1)};
    bool scatter = page->chart->kind == CHART_SCATTER;
    Axis axis = padded(span, scatter ? page->chart->logarithmic : is_geometric(&values));
    if (!scatter && values.count <= MAX_TICKS / 2) {
        for (size_t i = 0; i < values.count; i++) add_tick(&axis, values.values[i]);
    } else if (axis.logarithmic) {
        add_decade_ticks(&axis);
    } else {
        add_round_ticks(&axis);
    }
    sample_free(&values);
    return axis;
}

static bool panels_are_alike(const Page *page, size_t a, size_t b) {
    const char *first = name_at(page->figures, a), *second = name_at(page->figures, b);
    return !first || !second || same_unit(first, second);
}

// Of the panel or, `with_alike`, of all that have its unit.
static ValueRange y_span(const Page *page, size_t panel, bool with_alike, bool with_intervals) {
    bool included[MAX_PANELS] = {0};
    for (size_t i = 0; i < json_array_size(page->panels); i++)
        included[i] = i == panel || (with_alike && panels_are_alike(page, i, panel));
    ValueRange span = {INFINITY, -INFINITY};
    for (const Mark *mark = page->marks; mark < page->marks + page->count; mark++) {
        if (!included[mark->panel]) continue;
        span_include(&span, mark->start + mark->point->y.value);
        span_include(&span, mark->point->guide);
        if (!with_intervals) continue;
        span_include(&span, mark->point->y.low);
        span_include(&span, mark->point->y.high);
    }
    span_include(&span, panel_reference(page, panel));
    return span.low <= span.high ? span : (ValueRange){0, 0};
}

static bool shares_y(const Page *page, size_t panel) {
    ValueRange peaks = {INFINITY, -INFINITY};
    for (size_t i = 0; i < json_array_size(page->panels); i++) {
        if (!panels_are_alike(page, i, panel)) continue;
        ValueRange span = y_span(page, i, false, false);
        span_include(&peaks, fmax(fabs(span.low), fabs(span.high)));
    }
    return peaks.high <= UNSHARED_SPAN * peaks.low || page->chart->reference == 0;
}

Axis y_axis(const Page *page, size_t panel) {
    const Chart *chart = page->chart;
    ValueRange values = y_span(page, panel, true, false);
    if (chart->logarithmic && values.low > 0 && values.high >= LOGARITHMIC_SPAN * values.low) {
        Axis axis = padded(values, true);
        add_decade_ticks(&axis);
        return axis;
    }
    ValueRange span = y_span(page, panel, shares_y(page, panel), true);
    bool from_zero = chart->from_zero && values.low >= 0;
    if (from_zero) span.low = 0;
    Axis axis = padded(span, false);
    if (from_zero) axis.low = 0;
    add_round_ticks(&axis);
    return axis;
}
