#include "sim/cli/output.h"
#include "sim/cli/stores.h"
#include "sim/spec/faults.h"

static const Flag flags[] = {JSON_FLAG};

static bool suits(FaultId id, DrafterKind drafter) {
    return fault_suits(id, &(SpecOptions){.draft_length = 1, .drafter = drafter});
}

static void print_json(FaultId id) {
    const Fault *fault = &fault_catalogue[id];
    json_t *drafters = json_array();
    for (DrafterKind kind = 0; kind < DRAFTER_KINDS; kind++) {
        if (suits(id, kind)) json_array_append_new(drafters, json_string(drafter_name(kind)));
    }
    json_t *row = json_object();
    json_put_text(row, "name", fault->name);
    json_put_text(row, "mechanism", fault->mechanism);
    json_put_text(row, "symptom", fault->symptom);
    json_put_bool(row, "needs_mtp",
                  fault->traits & (TRAIT_TARGET_STATES | TRAIT_FINAL_STATE | TRAIT_FEEDBACK));
    json_object_set_new(row, "drafters", drafters);
    json_put_bool(row, "shows_in_scan", !fault->needs_rounds);
    print_json_line(row);
    json_decref(row);
}

static void print_entry(FaultId id) {
    const Fault *fault = &fault_catalogue[id];
    Text drafters = {0};
    for (DrafterKind kind = 0; kind < DRAFTER_KINDS; kind++) {
        if (suits(id, kind))
            text_printf(&drafters, "%s%s", drafters.length ? ", " : "", drafter_name(kind));
    }
    print_line("%s", fault->name);
    print_line("  mechanism  %s", fault->mechanism);
    print_line("  symptom    %s", fault->symptom);
    print_line("  needs      drafter = %s%s%s%s", text_string(&drafters),
               fault->needs_rounds ? "; mode = replay or live" : "",
               fault->needs_mixed ? "; scheduler = mixed" : "",
               fault->needs_prefix_cache ? "; prefix_cache = on" : "");
    text_free(&drafters);
}

static Status list_faults(const Arguments *arguments, Error *err) {
    (void)err;
    bool json = flag_given(arguments, "json");
    for (FaultId id = 0; id < FAULT_COUNT; id++) {
        if (id > 0 && !json) print_line("%s", "");
        (json ? print_json : print_entry)(id);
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
