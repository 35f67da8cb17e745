// Joins the chunks of a streamed response into the response that the engine would have sent whole.
#pragma once

#include "base/json.h"

// Whether the response says that more of it follows, or is only the end of a stream.
bool is_chunk(const json_t *response);
// Whether every output has its finish_reason.
bool response_is_finished(const json_t *response);

// `joined` starts as an empty object, and is a response only after chunks_end.
void chunks_add(json_t *joined, const json_t *chunk);
void chunks_end(json_t *joined);
