// Ranges and ticks.
#pragma once

#include "analysis/figures/layout.h"

enum { MAX_TICKS = 24 };

typedef struct {
    double low, high;
    bool logarithmic;
    double ticks[MAX_TICKS];
    size_t tick_count;
    int decimals; // of every label; 0 gives each those that it needs
} Axis;

// All panels have the same x. The script thins the ticks to what the figure's size allows.
Axis x_axis(const Page *page);
// Panels of one unit share it, unless that would flatten one of them.
Axis y_axis(const Page *page, size_t panel);
ShortText tick_label(const Axis *axis, double value);
