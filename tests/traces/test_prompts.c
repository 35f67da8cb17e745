#include "tests/traces/importing.h"
#include "traces/record/prompts.h"

// Every turn of every prompt, where the model always answers " ok"; or the error.
static const char *turns_of(const char *name, const char *text, PromptOptions options) {
    Codec codec = {.model = "tests/data/text/model"};
    options.codec = &codec;
    PromptSet prompts;
    IntList reply = {0};
    Text seen = {0};
    Error err;
    assert_ok(codec_tokenizer(&codec, &err) &&
                  tokenizer_encode(codec.tokenizer, " ok", 3, &reply, &err),
              err);
    bool ok = prompts_load(&prompts, write_input(name, text), &options, &err);
    for (Prompt *prompt = prompts.items; ok && prompt != prompts.items + prompts.count; prompt++) {
        text_append(&seen, prompt->first.id);
        for (int turn = 0; turn < prompt_turn_count(prompt); turn++) {
            IntList ids = {0};
            assert_ok(prompt_turn(prompt, turn, &reply, &codec, &ids, &err), err);
            describe_tokens(ids.items, (int)ids.count, codec.tokenizer, &seen);
            int_list_free(&ids);
        }
        text_append(&seen, ";");
    }
    if (!ok) text_append(&seen, path_name(err.message));
    int_list_free(&reply);
    prompts_free(&prompts);
    codec_close(&codec);
    return keep_until_exit(text_take(&seen));
}

#define ASKED "<|begin|>User: A\n\nAssistant:"

Test(prompts, come_from_every_kind_of_file) {
    static const char *const cases[][3] = {
        {"p", "{'question_id':5,'turns':['A','B']}",
         "5 [" ASKED "] [" ASKED " ok<|end|>User: B\n\nAssistant:];"},
        {"p", "{'messages':[{'role':'user','content':'A'},{'role':'assistant','content':'x'}]}",
         "1 [" ASKED "];"},
        {"p", "{'custom_id':'c','body':{'prompt':'A'}}\n{'prompt_token_ids':[1]}",
         "c [<|begin|>A];2 [<|end|>];"},
        {"p", "{'problem':'A','answer':'B'}", "1 [<|begin|>A];"},
        {"p", "['A', 'B']", "1 [<|begin|>A];2 [<|begin|>B];"},
        {"p", "  A\r\n \r\n[B]", "1 [<|begin|>  A];2 [<|begin|>[B]];"},
        {"p.txt", "{A}", "1 [<|begin|>{A}];"},
        {"p.csv", "id;Prompt\nx;'A\nB'", "x [<|begin|>A\nB];"},
        {"p", "{'prompt':'A'}\n{'prompt':''}", "p:2: the prompt is empty"},
        {"p", "{'turns':['A',1]}", "p:1: turns[1] is not text"},
        {"p", "A\ncaf\xE9", "p:2: not valid UTF-8 text; save the file as UTF-8"},
        {"p", "\n", "p has no prompts"},
        {"p.csv", "id,prompt\nx,caf\xE9", "p.csv:2: not valid UTF-8 text; save the file as UTF-8"},
        {"p.csv", "Prompt,Temperature\nA,warm",
         "p.csv:2: temperature must be a number, not \"warm\""},
        {"p",
         "[{'instruction':'A','input':'','output':'x','text':'A "
         "x'},{'instruction':'A','input':'B'}]",
         "1 [" ASKED "];2 [<|begin|>User: A\n\nB\n\nAssistant:];"},
        {"p",
         "{'multiturn':true,'messages':[{'role':'user','content':'A'},{'role':'user','content':'B'}"
         "]}",
         "1 [" ASKED "] [" ASKED " ok<|end|>User: B\n\nAssistant:];"},
        {"p", "{'messages':[{'role':'user','content':'A'},{'role':'user','content':'B'}]}",
         "1 [<|begin|>User: A\n\nUser: B\n\nAssistant:];"},
        {"p", "{'turns':['A','B'],'stop':'k'}",
         "1 [" ASKED "] [" ASKED " o<|end|>User: B\n\nAssistant:];"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *seen = turns_of(cases[i][0], cases[i][1], (PromptOptions){0});
        cr_assert_str_eq(seen, cases[i][2], "case %zu gave %s", i, seen);
    }
}

Test(prompts, can_be_selected_and_asked_as_a_chat) {
    PromptOptions options = {.as_chat = true,
                             .filter = &(TraceFilter){.categories = "b", .max_traces = 1}};
    cr_assert_str_eq(turns_of("p",
                              "{'prompt':'x','category':'a'}\n{'prompt':'A','category':'b'}\n"
                              "{'prompt':'y','category':'b'}",
                              options),
                     "2 [" ASKED "];");
}
