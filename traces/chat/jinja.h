// The child process that runs render.py. It ends when its parent closes it, or dies.
#pragma once

#include "base/json.h"
#include "base/text.h"

#include <stdio.h>
#include <sys/types.h>

#define JINJA_ADVICE "install python3-jinja2, or name a Python with Jinja2 3.1.6 in SPECSIM_PYTHON"

typedef struct {
    pid_t child;
    FILE *channel; // NULL unless it runs
    Text version;  // Jinja2's, and the interpreter's path
    bool spent;    // the latest error holds for every later request too
} Jinja;

// With $SPECSIM_PYTHON, or else the first python3 that has Jinja2: beside the program, on PATH, or
// the system's. False if there is none.
bool jinja_start(Jinja *jinja);
// Appends the text of the answer.
bool jinja_ask(Jinja *jinja, const json_t *request, Text *out, Error *err);
void jinja_stop(Jinja *jinja); // safe on a zeroed one
