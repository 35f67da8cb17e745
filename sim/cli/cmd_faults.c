#include "sim/cli/output.h"
#include "sim/cli/stores.h"
#include "sim/spec/faults.h"

static const Flag flags[] = {JSON_FLAG};

static void print_json(const Fault *fault) {
    json_t *row = json_object();
    json_put_text(row, "name", fault->name);
    json_put_text(row, "mechanism", fault->mechanism);
    json_put_text(row, "symptom", fault->symptom);
    json_put_bool(row, "needs_mtp", fault->needs_mtp);
    json_put_bool(row, "shows_in_scan", !fault->needs_rounds);
    print_json_line(row);
    json_decref(row);
}

static void print_entry(const Fault *fault) {
    print_line("%s", fault->name);
    print_line("  mechanism  %s", fault->mechanism);
    print_line("  symptom    %s", fault->symptom);
    print_line("  needs      drafter = %s%s", fault->needs_mtp ? "mtp" : "mtp or draft_model",
               fault->needs_rounds ? "; mode = replay or live" : "");
}

static Status list_faults(const Arguments *arguments, Error *err) {
    (void)err;
    bool json = flag_given(arguments, "json");
    for (FaultId id = 0; id < FAULT_COUNT; id++) {
        if (id > 0 && !json) print_line("%s", "");
        (json ? print_json : print_entry)(&fault_catalogue[id]);
    }
    return STATUS_OK;
}

const Command faults_command = {
    .name = "faults",
    .summary = "list the bugs that the setting 'fault' can inject",
    WITH_FLAGS(flags),
    .details = "Each leaves the text correct and changes only the drafts. Inject one with\n"
               "--set fault=NAME, or several with fault=NAME+NAME.\n",
    .run = list_faults};
