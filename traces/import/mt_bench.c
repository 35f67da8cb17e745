// MT-Bench and Spec-Bench keep questions in one file, and a model's answers in another.
#include "traces/import/importer.h"

static bool is_question(const json_t *record) {
    return field(record, "question_id") && field(record, "turns");
}

static bool keep_question(Import *import, const LoggedExchange *exchange, Error *err) {
    return join_add_request(import, exchange->record, "question_id", err);
}

static bool is_answer(const json_t *record) {
    return field(record, "question_id") &&
           field(json_array_get(field(record, "choices"), 0), "turns");
}

static bool keep_answer(Import *import, const LoggedExchange *exchange, Error *err) {
    return join_add_result(import, &answer_importer, exchange->record, "question_id", err);
}

static bool convert_answer(Import *import, const LoggedExchange *exchange, Error *err) {
    if (!exchange->request) {
        return error_input(err, "an answer without its question (give the file of questions too)");
    }
    const json_t *questions = field(exchange->request, "turns");
    const json_t *choices = field(exchange->response, "choices");
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(choices); i++) {
        const json_t *answers = field(json_array_get(choices, i), "turns");
        Conversation conversation = {0};
        for (size_t turn = 0; ok && turn < json_array_size(answers); turn++) {
            ok =
                conversation_say(&conversation, ROLE_USER, json_array_get(questions, turn), err) &&
                conversation_say(&conversation, ROLE_ASSISTANT, json_array_get(answers, turn), err);
        }
        ok = ok && import_conversation(import, exchange, &conversation, err);
        conversation_free(&conversation);
    }
    return ok;
}

const Importer question_importer = {.name = "question",
                                    .summary = "MT-Bench or Spec-Bench questions",
                                    .recognises = is_question,
                                    .convert = keep_question};
const Importer answer_importer = {.name = "answer",
                                  .summary = "answers to those, joined by question_id",
                                  .recognises = is_answer,
                                  .convert = keep_answer,
                                  .convert_joined = convert_answer};
