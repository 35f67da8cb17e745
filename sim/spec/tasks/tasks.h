// The tasks of a round, by name.
#pragma once

#include "sim/spec/tasks/accept.h"
#include "sim/spec/tasks/faults.h"

HOST_AND_DEVICE void round_task_run(const RoundArgs *args, int index) {
    switch (args->task) {
    case TASK_BEGIN_DRAFT: begin_draft(args, index); break;
    case TASK_DRAFT_DRAW: plan_draft_draw(args, index); break;
    case TASK_DRAFT_STEP: // a request's draft row has the request's index
        take_draft(args, index);
        if (!args->block.drafts) build_draft_row(args, index);
        break;
    case TASK_ACCEPT: accept_drafts(args, index); break;
    case TASK_VERIFY_ROWS: build_verify_row(args, index); break;
    case TASK_BLOCK_ROWS: build_block_row(args, index); break;
    case TASK_TARGET_DRAWS: plan_target_draw(args, index); break;
    case TASK_CATCH_UP_ROWS: build_catch_up_row(args, index); break;
    case TASK_SPOIL_ROWS: spoil_row(args, index); break;
    case TASK_NOTE_SITES: note_site(args, index); break;
    }
}
