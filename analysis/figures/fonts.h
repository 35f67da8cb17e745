// What the installed fonts have, as far as fontconfig tells.
#pragma once

#include "base/json.h"
#include "base/text.h"

// Adds the text's unusual characters to `installed`, an object that says for each whether a font
// has it.
void glyphs_look_up(const char *text, json_t *installed);
// Appends the characters that none has.
void glyphs_list_missing(json_t *installed, Text *out);
// False if another font will stand in for it.
bool font_is_installed(const char *family);
