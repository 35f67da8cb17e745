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

#define CHUNK(id, more) "data: {'id':'" id "','choices':[{'index':0," more "}]}\n\n"
#define GOES_ON ",'finish_reason':null"
#define USAGE(id, count)                                                                           \
    "data: {'id':'" id "','choices':[],'usage':{'completion_tokens':" #count                       \
    "},'metrics':{'speculative_decoding':{'per_step_accepted':[1]}}}\n\ndata: [DONE]\n"

Test(import, the_chunks_of_one_id_are_one_trace) {
    assert_imports(
        CHUNK("a", "'prompt_token_ids':[1],'token_ids':[2]" GOES_ON)
            CHUNK("cut", "'prompt_token_ids':[7],'token_ids':[8]" GOES_ON)
                CHUNK("a", "'prompt_token_ids':null,'token_ids':[2,3],'finish_reason':'stop'")
                    CHUNK("cut", "'token_ids':[9]" GOES_ON) USAGE("a", 3)
                        CHUNK("a", "'prompt_token_ids':[4],'token_ids':[5]" GOES_ON) USAGE("a", 2),
        NULL,
        "a [1] [2 2 3] [1]\ncut [7] [8 9]\nskipped 1 at a:12: a stream has 1 of its 2 tokens\n");
    assert_import_mentions(
        CHUNK("a", "'prompt_token_ids':[1],'token_ids':[2]" GOES_ON) "data: {'id':'a','cho\n" CHUNK(
            "a", "'token_ids':[4],'finish_reason':'stop'"),
        "a:1: a line within a stream is broken");
#define SAID(delta)                                                                                \
    "{'request':{'messages':[{'role':'user','content':'A'}]},'response':{'id':'c','choices':[{'"   \
    "delta':" delta "}]}}\n"
    assert_imports(SAID("{'content':'x'}") SAID("{'content':'y'}")
                       SAID("{},'finish_reason':'stop'"),
                   NULL, "c [<|begin|>User: A\n\nAssistant:] [ xy<|end|>]\n");
}

Test(import, native_streams_send_all_so_far_or_what_is_new) {
#define NATIVE(ids, end)                                                                           \
    "{'input_ids':[1],'output_ids':" ids ",'meta_info':{'id':'s','finish_reason':" end "}}\n"
    assert_imports(
        NATIVE("[2]", "null") NATIVE("[2,3]", "null") NATIVE("[2,3,4]", "{'type':'stop'}")
            NATIVE("[2]", "null") NATIVE(
                "[3,4]", "{'type':'stop'}") "{'request_id':'v','prompt_token_ids':[1],'outputs':[{'"
                                            "token_ids':[5]}],'finished':false}\n"
                                            "{'request_id':'v','prompt_token_ids':[1],'outputs':[{'"
                                            "token_ids':[5,6]}],'finished':true}",
        NULL, "s [1] [2 3 4]\ns#1 [1] [2 3 4]\nv [1] [5 6]\n");
}

Test(import, thousands_of_streams_keep_their_own_tokens) {
    enum { STREAMS = 3000 };
    Text log = {0}, expected = {0};
    for (int i = 0; i <= STREAMS; i++) {
        if (i < STREAMS)
            text_printf(&log, CHUNK("%d", "'prompt_token_ids':[1],'token_ids':[%d]" GOES_ON), i, i);
        if (i > 0)
            text_printf(&log, CHUNK("%d", "'token_ids':[%d],'finish_reason':'stop'"), i - 1, i);
        if (i > 0) text_printf(&expected, "%d [1] [%d %d]\n", i - 1, i - 1, i);
    }
    cr_assert(string_equals(imported_with((ImportOptions){0}, log.data, NULL), expected.data));
    text_free(&log);
    text_free(&expected);
}

Test(import, counts_are_kept_from_any_field_and_change_no_digest) {
    assert_imports("{'id':'a','prompt_token_ids':[1],'outputs':[{'token_ids':[2],'spec_decode_"
                   "metrics':{'per_step_accepted':[3]}},{'token_ids':[4]}]}\n"
                   "{'id':'b','choices':[{'prompt_token_ids':[1],'token_ids':[2]}],'sglext':{'spec_"
                   "tokens_details':{'spec_verify_ct':7}}}",
                   NULL, "a/1 [1] [2] [3]\na/2 [1] [4]\nb [1] [2]\n");
    TraceSet traces;
    Error err;
    assert_ok(traces_load(&traces, scratch_path("traces.jsonl"), NULL, &err), err);
    json_t *report = traces.items[2].engine_report;
    cr_assert_str_eq(json_text_or(report, "engine", ""), "sglang");
    cr_assert_eq(json_int_or(field(report, "engine_counts"), "spec_verify_ct", 0), 7);
    Digest with = traces_digest(&traces);
    json_put_text(report, "engine", "another");
    cr_assert_str_eq(with.hex, traces_digest(&traces).hex);
    traces_free(&traces);
}

Test(import, an_echo_is_split_and_the_responses_api_needs_its_request) {
    assert_imports("{'choices':[{'text':'x','logprobs':{'token_logprobs':[null,-1,-1],'tokens':['"
                   "token_id:1','token_id:2','token_id:3']}}],'usage':{'prompt_tokens':2}}",
                   NULL, "1 [1 2] [3]\n");
#define RESPONSE                                                                                   \
    "{'id':'r','object':'response','output':[{'type':'message','content':[{'text':'B'}]}]"
    assert_import_mentions(RESPONSE "}", "the Responses API gives no prompt");
    assert_imports(RESPONSE
                   ",'input_messages':[{'tokens':[1]}],'output_messages':[{'tokens':[2]}]}",
                   NULL, "r [1] [2]\n");
    assert_imports("{'request':{'input':'A'},'response':" RESPONSE "}}", NULL,
                   "r [<|begin|>User: A\n\nAssistant:] [ B<|end|>]\n");
}

Test(import, given_sampling_fills_what_a_record_lacks) {
    json_t *sampling = json_pack("{sf}", "temperature", 0.7);
    cr_assert_str_eq(imported_with((ImportOptions){.sampling = sampling},
                                   "ID;Prompt;Completion;Temperature\na;A;B;0,5\nb;A;B;", NULL),
                     "a [<|begin|>A] [B] T=0.5\nb [<|begin|>A] [B] T=0.7\n");
    json_decref(sampling);
}

Test(import, bytes_that_are_not_text_stop_it_at_their_line) {
    assert_import_mentions("prompt,completion\nA,B\ncaf\xE9,B", "/a:3: not valid UTF-8");
    assert_import_mentions(TRACE("a") TRACE("caf\xE9"), "/a:2: not valid UTF-8");
    assert_import_mentions(TRACE("a") "{'id':'caf\xC3", "a [1] [2]\nskipped 1 at a:2");
}
