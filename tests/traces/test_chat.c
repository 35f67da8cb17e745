#include "tests/support/scratch.h"
#include "traces/chat/chat.h"

static const char *prompt_of(Chat *chat, const json_t *record) {
    Conversation conversation = {0};
    Text text = {0};
    Error err;
    assert_ok(conversation_read(&conversation, record, &err), err);
    assert_ok(chat_prompt(chat, &conversation, conversation.count, &text, &err), err);
    conversation_free(&conversation);
    return keep_until_exit(text_take(&text));
}

// Each line has a model's expected prompts, and the parts of its template that specsim looks at.
Test(chat, prompts_equal_those_of_apply_chat_template) {
    Error err;
    json_t *chats = json_read_object("tests/data/text/chats.json", 1 << 20, &err);
    json_t *models = json_read_object("tests/data/text/prompts.json", 1 << 20, &err);
    cr_assert(json_object_size(chats) > 0 && json_object_size(models) > 0);
    const char *model, *name;
    json_t *golden, *expected;
    json_object_foreach(models, model, golden) {
        TokenizerNotes notes = {.begin_token = "<｜begin▁of▁sentence｜>",
                                .end_token = "<｜end▁of▁sentence｜>",
                                .chat_template = (char *)json_text_or(golden, "marks", "")};
        const json_t *thinking = field(golden, "thinking");
        Chat chat;
        assert_ok(chat_open_built_in(&chat, NULL,
                                     !thinking                ? THINKING_DEFAULT
                                     : json_is_true(thinking) ? THINKING_ON
                                                              : THINKING_OFF,
                                     &notes, &err),
                  err);
        cr_assert_str_eq(chat_name(&chat), json_text_or(golden, "format", ""), "%s", model);
        json_object_foreach(field(golden, "prompts"), name, expected) {
            const char *prompt = prompt_of(&chat, field(chats, name));
            cr_assert_str_eq(prompt, json_string_value(expected), "%s, %s:\n%s", model, name,
                             prompt);
        }
        chat_close(&chat);
    }
    json_decref(chats);
    json_decref(models);
}

static const TokenizerNotes bare = {.begin_token = "<s>", .end_token = "</s>", .chat_template = ""};

Test(chat, a_reply_goes_on_from_its_prompt) {
    static const char *const cases[][2] = {
        {"plain", " <think>Hm.</think>Yes.</s>"},
        {"chatml", "<think>Hm.</think>Yes.<|im_end|>"},
        {"deepseek-v3", "<think>Hm.</think>Yes.<｜end▁of▁sentence｜>"},
        {"deepseek-r1", "Hm.</think>Yes.<｜end▁of▁sentence｜>"},
        {"deepseek-v3.1", "Yes.<｜end▁of▁sentence｜>"},
        {"kimi-k2", "Yes.<|im_end|>"},
        {"kimi-k2-thinking", "<think>Hm.</think>Yes.<|im_end|>"},
        {"kimi-k2.5", "Hm.</think>Yes.<|im_end|>"},
        {"glm-4.7", "Hm.</think>Yes.<|user|>"},
    };
    Conversation conversation = {0};
    Message *apart = conversation_add(&conversation, ROLE_ASSISTANT);
    text_append(&apart->reasoning, "Hm.");
    text_append(&apart->content, "Yes.");
    text_append(&conversation_add(&conversation, ROLE_ASSISTANT)->content,
                "<think>Hm.</think>Yes.");
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        Chat chat;
        Error err;
        Text reply = {0};
        assert_ok(chat_open_built_in(&chat, cases[i / 2][0], THINKING_DEFAULT, &bare, &err), err);
        assert_ok(chat_reply(&chat, &conversation, i % 2, true, &reply, &err), err);
        cr_assert_str_eq(reply.data, cases[i / 2][1]);
        text_free(&reply);
        chat_close(&chat);
    }
    conversation_free(&conversation);
}

Test(chat, users_give_their_own_role_prefixes) {
    const char *path = scratch_write(
        "roles.json",
        "{\"begin\": \"^\", \"default_system\": \"%s\", "
        "\"user_prefix\": \"Q:\", \"user_suffix\": \";\", \"assistant_prefix\": \"A:\"}");
    json_t *record = json_pack("{s[{ssss}]}", "conversations", "from", "human", "value", "Hi");
    Chat chat;
    Error err;
    assert_ok(chat_open_built_in(&chat, path, THINKING_DEFAULT, &bare, &err), err);
    cr_assert_str_eq(prompt_of(&chat, record), "^%sQ:Hi;A:");
    chat_close(&chat);
    json_decref(record);

    scratch_write("roles.json", "{\"user\": \"Q:\"}");
    cr_assert_not(chat_open_built_in(&chat, path, THINKING_DEFAULT, &bare, &err));
    assert_contains(err.message, "roles.json: unknown key \"user\"");
    chat_close(&chat);
}

Test(chat, does_not_guess_a_format) {
    Chat chat;
    Error err;
    TokenizerNotes other = {.begin_token = "", .end_token = "", .chat_template = "[INST] {{ x }}"};
    cr_assert_not(chat_open_built_in(&chat, NULL, THINKING_DEFAULT, &other, &err));
    assert_contains(err.message, "template is of no built-in format");
    cr_assert_not(chat_open_built_in(&chat, "llama", THINKING_DEFAULT, &bare, &err));
    assert_contains(err.message, "no chat format or file \"llama\"");
    cr_assert_not(chat_open_built_in(&chat, "deepseek-r1", THINKING_OFF, &bare, &err));
    assert_contains(err.message, "no switch for thinking");
}
