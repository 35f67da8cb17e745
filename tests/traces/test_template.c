#include "base/file.h"
#include "tests/traces/importing.h"
#include "traces/codec.h"

// The test tokenizer with this template, in the scratch folder.
static Codec codec_with(const char *template) {
    Text tokenizer = {0};
    Error err;
    assert_ok(file_read("tests/data/text/model/tokenizer.json", SIZE_MAX, &tokenizer, &err), err);
    scratch_write("m/tokenizer.json", keep_until_exit(text_take(&tokenizer)));
    write_input("m/tokenizer_config.json",
                "{'bos_token':'<|begin|>','eos_token':'<|end|>','pad_token':{'content':'_'}}");
    scratch_write("m/chat_template.jinja", template);
    return (Codec){.model = scratch_path("m")};
}

// "PROMPT|REPLY" for the last message, or the error.
static const char *exchange_of(Codec codec, const char *record_text) {
    Error err;
    json_t *record = json_read_object(write_input("chat.json", record_text), 1 << 20, &err);
    Conversation chat = {0};
    assert_ok(conversation_read(&chat, record, &err), err);
    IntList ids = {0};
    Text seen = {0};
    bool ok = codec_chat_prompt(&codec, &chat, chat.count - 1, &ids, &err) &&
              tokenizer_encode(codec.tokenizer, "|", 1, &ids, &err) &&
              codec_chat_reply(&codec, &chat, chat.count - 1, true, &ids, &err);
    if (ok) tokenizer_decode(codec.tokenizer, ids.items, ids.count, &seen);
    text_append(&seen, !ok ? err.message : codec.chat.warning ? codec.chat.warning : "");
    int_list_free(&ids);
    conversation_free(&chat);
    json_decref(record);
    codec_close(&codec);
    return keep_until_exit(text_take(&seen));
}

#define CHAT(reply) "{'messages':[{'role':'user','content':'Q'},{'role':'assistant'," reply "}]}"
#define ANSWER CHAT("'content':'A'")
#define REASONED CHAT("'content':'A','reasoning_content':'R'")
#define CALL(arguments) CHAT("'tool_calls':[{'function':{'name':'f','arguments':" arguments "}}]")
#define EACH(body) "{% for m in messages %}" body "{% endfor %}"
#define OPENS(text) "{% if add_generation_prompt %}" text "{% endif %}"
#define NEAR_CHATML                                                                                \
    EACH("<|im_start|>{{ m.role }}<|im_sep|>{{ m.content }}<|im_end|>")                            \
    OPENS("<|im_start|>assistant<|im_sep|>")

Test(template, gives_the_prompt_the_reply_and_its_end, .timeout = 120) {
    static const char *const cases[][3] = {
        {NEAR_CHATML, ANSWER,
         "<|im_start|>user<|im_sep|>Q<|im_end|><|im_start|>assistant<|im_sep|>|A<|im_end|>"},
        {"{{ bos_token }}{{ pad_token }}\n  {% for m in messages %}\n{% generation %}{{ m.content "
         "}}{% endgeneration %}{% break %}{% endfor %}{{ {'é': '<'} | tojson }}\n",
         ANSWER, "<|begin|>_\nQ{\"é\": \"<\"}|A<|end|>"},
        {EACH("{{ m.role }}: {{ m.content }}<|begin|>\n") OPENS("assistant:"), ANSWER,
         "user: Q<|begin|>\nassistant:| A<|begin|>"},
        // A reply that ends with the next speaker's token, and loses its reasoning once it is past.
        {EACH("{{ '<|begin|>' if m.role == 'user' else '>' }}{{ m.content }}") OPENS("><think>"),
         REASONED, "<|begin|>Q><think>|R</think>A<|begin|>"},
        {EACH("{{ m.content }}{% for c in m.tool_calls %}{{ c.function.name }}{{ "
              "c.function.arguments.items() | list }}{% endfor %};"),
         CALL("'{\\'x\\':1}'"), "Q;|f[('x', 1)];"},
        {EACH("{{ '' + m.content }}{% for c in m.tool_calls %}{{ c.function.name + "
              "c.function.arguments }}{% endfor %};"),
         CALL("{'x':1}"), "Q;|f{\"x\": 1};"},
        {EACH("{{ m.tool_calls[0].function.name + '<|begin|>' if m.tool_calls else m.content + "
              "'<|end|>' }}"),
         CALL("{}"), "Q<|end|>|f<|begin|>"},
        {EACH("{{ m.content }};"), CALL("{}"),
         "the chat template does not write a reply's tool calls"},
        {"{{ raise_exception('no') }}", ANSWER, "the chat template: no"},
        {"\n{% if %}", ANSWER,
         "the chat template: line 2: Expected an expression, got 'end of statement block'"},
        {"{{ messages.pop() }}", ANSWER,
         "the chat template: access to attribute 'pop' of 'list' object is unsafe."},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *seen = exchange_of(codec_with(cases[i][0]), cases[i][1]);
        cr_assert_str_eq(seen, cases[i][2], "case %zu gave %s", i, seen);
    }
}

Test(template, thinking_sets_both_variables, .timeout = 60) {
    static const char *const expected[] = {"[,]|A<|end|>", "[True,True]|A<|end|>",
                                           "[False,False]|A<|end|>"};
    Codec codec = codec_with("[{{ thinking }},{{ enable_thinking }}]");
    for (codec.thinking = THINKING_DEFAULT; codec.thinking <= THINKING_OFF; codec.thinking++) {
        const char *seen = exchange_of(codec, ANSWER);
        cr_assert_str_eq(seen, expected[codec.thinking]);
    }
}

Test(template, without_python_a_known_one_works_with_a_warning) {
    setenv("SPECSIM_PYTHON", scratch_path("none"), 1);
    Codec codec = codec_with(NEAR_CHATML);
    const char *seen = exchange_of(codec, ANSWER);
    assert_contains(seen,
                    "<|im_start|>assistant\n|A<|im_end|>the model's chat template was not run");
    codec.chat_format = "plain";
    seen = exchange_of(codec, ANSWER);
    cr_assert_str_eq(seen, "<|begin|>User: Q\n\nAssistant:| A<|end|>");
    seen = exchange_of(codec_with("[INST]"), ANSWER);
    assert_contains(seen, "running it needs Jinja2");
}
