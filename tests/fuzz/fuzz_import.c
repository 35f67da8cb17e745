// The importers, the prompt reader and the chat formats. Run it from the project's root.
#include "tests/fuzz/input.h"
#include "traces/import/import.h"
#include "traces/record/prompts.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static Codec codec = {.model = "tests/data/text/model"};
    size_t formats = 1;
    while (chat_format_name(formats)) formats++;
    chat_close(&codec.chat);
    codec.chat_format = chat_format_name(size % formats);
    Error err;
    if (!codec_chat(&codec, &err)) abort();

    const char *path = fuzz_file(data, size);
    ImportOptions options = {
        .paths = &path, .path_count = 1, .output = "/dev/null", .codec = &codec};
    ImportReport report;
    import_files(&options, &report, &err);
    if (report.skipped > report.records) abort();
    import_report_free(&report);

    PromptSet prompts;
    prompts_load(&prompts, path, &(PromptOptions){.codec = &codec}, &err);
    prompts_free(&prompts);
    return 0;
}
