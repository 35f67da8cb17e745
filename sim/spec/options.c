#include "sim/spec/options.h"

#include <stdio.h>

NumbersText numbers_text(const Numbers *numbers) {
    NumbersText out = {""};
    for (int i = 0, length = 0; i < numbers->count; i++) {
        length += snprintf(out.text + length, sizeof out.text - length, "%s%d", i ? " " : "",
                           numbers->values[i]);
    }
    return out;
}
