#include "tests/traces/importing.h"

Test(import, vllm_responses_keep_ids_and_accepted_counts) {
    assert_imports(
        "{'id':'chat','prompt_token_ids':[1,2],'choices':[{'token_ids':[3,4,5]}],'metrics':"
        "{'speculative_decoding':{'per_step_accepted':[1,0]}}}\n"
        "{'id':'n','choices':[{'prompt_token_ids':[1],'token_ids':[6]},"
        "{'prompt_token_ids':[2],'token_ids':[7]}]}\n"
        "{'request':{'prompt':[9],'temperature':0.5},'response':{'id':'spelt','choices':"
        "[{'logprobs':{'tokens':['token_id:8']}}]}}\n"
        "{'id':'flat','prompt_token_ids':[5],'token_ids':[7]}\n"
        "{'request_id':0,'prompt':'x','prompt_token_ids':[5],'outputs':[{'token_ids':[6]}]}",
        NULL,
        "chat [1 2] [3 4 5] [1 0]\nn/1 [1] [6]\nn/2 [2] [7]\nspelt [9] [8] T=0.5\nflat [5] [7]\n0 "
        "[5] [6]\n");
}

Test(import, sglang_responses_give_ids_in_any_of_their_places) {
    assert_imports(
        "{'input_ids':[1,2],'output_ids':[2,3],'meta_info':{'id':'tail','completion_tokens':1}}\n"
        "{'meta_info':{'id':'logprobs','prompt_tokens':2,'input_token_logprobs':"
        "[[null,1,null],[-Infinity,2,null]],'output_token_logprobs':[[-0.5,4,null]]}}\n"
        "{'output_ids':[4],'meta_info':{'prompt_tokens':9,'input_token_logprobs':[[null,1,null]]}}",
        NULL,
        "tail [1 2] [3]\nlogprobs [1 2] [4]\n"
        "skipped 1 at a:3: a response without its prompt (ask the engine for token ids, give the "
        "requests too, or use --lengths-only)\n");
    assert_imports("{'request':{'text':'In','sampling_params':{'temperature':1}},"
                   "'response':{'text':' out','meta_info':{'prompt_tokens':99}}}",
                   NULL, "1 [<|begin|>In] [ out] T=1\nrecounted 1\n");
}

Test(import, batch_files_join_in_either_order) {
    const char *requests =
        "{'custom_id':'a','body':{'messages':[{'role':'user','content':'A?'}],'temperature':0.7}}\n"
        "{'custom_id':'b','body':{'prompt':'B'}}\n{'custom_id':'c','body':{'prompt':'C'}}\n";
    const char *results =
        "{'id':'x','custom_id':'b','response':{'status_code':200,'body':{'choices':[{'text':'b'}]}}"
        "}\n"
        "{'custom_id':'c','response':{'status_code':429,'body':{}}}\n"
        "{'custom_id':'a','error':null,'response':{'body':{'choices':[{'finish_reason':'length',"
        "'message':{'role':'assistant','content':'a'}}]}}}\n";
#define JOINED "b [<|begin|>B] [b]\na [<|begin|>User: A?\n\nAssistant:] [ a] T=0.7\n"
    assert_imports(requests, results, JOINED "skipped 1 at b:2: the request failed\n");
    assert_imports(results, requests, JOINED "skipped 1 at a:2: the request failed\n");
    assert_import_mentions(requests, "skipped 3 at a:1: no result has the custom_id \"a\"");
    const char *twice = imported_with((ImportOptions){0}, requests, requests);
    assert_contains(twice, "/b:1: a second request has the custom_id \"a\"");
}

Test(import, benchmark_answers_join_their_questions) {
    assert_imports(
        "{'question_id':7,'category':'math','turns':['A','B']}",
        "{'question_id':7,'choices':[{'turns':['a','b']}]}",
        "7/1 math [<|begin|>User: A\n\nAssistant:] [ a<|end|>]\n"
        "7/2 math [<|begin|>User: A\n\nAssistant: a<|end|>User: B\n\nAssistant:] [ b<|end|>]\n");
}

Test(import, chat_logs_agree_however_they_are_spelt) {
    static const char *const spellings[] = {
        "{'messages':[{'role':'user','content':[{'type':'text','text':'Q'}]},{'role':'assistant',"
        "'content':null,'tool_calls':[{'function':{'name':'f','arguments':{'x':1}}}]},"
        "{'role':'tool','content':'2'},{'role':'assistant','content':'A'}]}",
        "[{'role':'user','content':'Q'},{'role':'assistant','function_call':{'name':'f',"
        "'arguments':'{\\'x\\': 1}'}},{'role':'function','content':'2'},"
        "{'role':'assistant','content':'A'}]",
        "[{'conversations':[{'from':'human','value':'Q'},{'from':'function_call','value':"
        "'{\\'name\\':\\'f\\',\\'arguments\\':{\\'x\\':1}}'},{'from':'observation','value':'2'},"
        "{'from':'gpt','value':'A'}]}]",
    };
#define ASKED "<|begin|>User: Q\n\nAssistant:"
#define CALLED " <tool_call>\n{\"name\": \"f\", \"arguments\": {\"x\": 1}}\n</tool_call><|end|>"
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        assert_imports(spellings[i], NULL,
                       "1/1 [" ASKED "] [" CALLED "]\n"
                       "1/2 [" ASKED CALLED "Tool: 2\n\nAssistant:] [ A<|end|>]\n");
    }
}

#define TRACE(id) "{'id':'" id "','prompt_token_ids':[1],'output_token_ids':[2]}\n"

Test(import, repeated_ids_become_distinct) {
    assert_imports(TRACE("a#1") TRACE("a") TRACE("a") TRACE("a#2"), NULL,
                   "a#1 [1] [2]\na [1] [2]\na#2 [1] [2]\na#2#3 [1] [2]\n");
}

Test(import, skips_are_counted_by_reason_and_strict_stops) {
    const char *log =
        TRACE("a") "{'id':'cut','prompt_tok\n\n{'colour':1}\n{'shape':2}\n"
                   "{'messages':[{'role':'user','content':[{'type':'image_url'}]}]}\n" TRACE("b");
    assert_import_mentions(log, "a [1] [2]\nb [1] [2]\nskipped 1 at a:2: not valid JSON");
    assert_import_mentions(log,
                           "skipped 2 at a:4: not of a known format: its fields are colour\n"
                           "skipped 1 at a:6: a message has a part that is not text (image_url)");
    const char *strict = imported_with((ImportOptions){.strict = true}, log, NULL);
    assert_contains(strict, "/a:2: not valid JSON");
    TraceSet kept;
    Error err;
    assert_ok(traces_load(&kept, scratch_path("traces.jsonl"), NULL, &err), err);
    cr_assert_eq(kept.count, 2, "a failed import leaves the earlier output");
    traces_free(&kept);
}

Test(import, lengths_only_takes_the_engines_counts) {
    cr_assert_str_eq(imported_with((ImportOptions){.lengths_only = true, .category = "mine"},
                                   "{'choices':[{'text':'x'}],'usage':{'prompt_tokens':30,"
                                   "'completion_tokens':4}}\n" TRACE("a"),
                                   NULL),
                     "1 mine 30+4\na mine 1+1\n");
}
