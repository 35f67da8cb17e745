// From the text after `name =` to a setting's values.
#pragma once

#include "sim/experiment/setting_table.h"

typedef enum {
    VALUES_LITERAL,      // one value, taken as it stands
    VALUES_ONE,          // under [experiment]
    VALUES_LIST,         // under [sweep]
    VALUES_COMMAND_LINE, // a list, unless a comma can be part of the setting's value
} ValuesForm;

// A new array of distinct values, or NULL and an error that names the setting.
json_t *values_parse(const Setting *setting, const char *text, ValuesForm form,
                     const char *base_folder, Error *err);
