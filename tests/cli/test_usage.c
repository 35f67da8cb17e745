#include "sim/cli/command.h"
#include "tests/support/program.h"

TestSuite(usage, .timeout = 60);

Test(usage, every_command_has_help) {
    const char *overview = run_specsim("--help").out;
    const Command *command;
    for (size_t i = 0; (command = commands[i]); i++) {
        assert_contains(overview, command->summary);
        Outcome help = run_specsim(command->name, "--help");
        assert_status(help, 0);
        for (size_t f = 0; f < command->flag_count; f++) {
            assert_contains(help.out, command->flags[f].name);
        }
    }
}

Test(usage, no_command_is_bad_usage) {
    Outcome outcome = run_program((const char *const[]){specsim_path(), NULL});
    assert_status(outcome, 2);
    cr_assert_str_empty(outcome.out);
    assert_contains(outcome.err, "usage: specsim COMMAND");
}

Test(usage, a_misspelt_command_or_flag_gets_a_suggestion) {
    Outcome outcome = run_specsim("hlep");
    assert_status(outcome, 2);
    assert_contains(outcome.err, "did you mean 'help'?");
    assert_contains(run_specsim("help", "--mann").err, "did you mean '--man'?");
}

Test(usage, control_characters_do_not_reach_the_terminal) {
    assert_contains(run_specsim("\033[2J").err, "'\\x1b[2J'");
}

Test(usage, version_names_the_build) {
    Outcome outcome = run_specsim("--version");
    assert_status(outcome, 0);
    assert_contains(outcome.out, "(build ");
}

static const Flag flags[] = {{.name = "set", .value = "KEY=VALUE", .repeatable = true},
                             {.name = "output", .letter = 'o', .value = "FILE", .required = true},
                             {.name = "json"}};
static const Command sample = {.name = "sample",
                               .operands = "FILE...",
                               .min_operands = 1,
                               .max_operands = 2,
                               WITH_FLAGS(flags)};

#define WORDS(...)                                                                                 \
    ((Words){(const char *[]){__VA_ARGS__}, sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *)})

Test(usage, flags_and_operands_mix) {
    Arguments arguments;
    Error err = {0};
    Words words = WORDS("--set", "a=1", "-", "--set=b=2", "-oout", "--", "--json");
    assert_ok(arguments_parse(&arguments, &sample, words, &err), err);
    cr_assert_eq(flag_words(&arguments, "set").count, 2);
    cr_assert_str_eq(flag_words(&arguments, "set").items[1], "b=2");
    cr_assert_str_eq(flag_text(&arguments, "output", ""), "out");
    cr_assert_not(flag_given(&arguments, "json"));
    cr_assert_eq(arguments.operands.count, 2);
    cr_assert_str_eq(arguments.operands.items[1], "--json");
    arguments_free(&arguments);
}

Test(usage, wrong_arguments_are_explained) {
    struct {
        Words words;
        const char *cause;
    } cases[] = {{WORDS("f"), "needs --output FILE"},
                 {WORDS("-o", "x"), "needs FILE..."},
                 {WORDS("f", "-o"), "--output needs a value"},
                 {WORDS("f", "-o", "--json"), "--output needs a value"},
                 {WORDS("f", "-o", "x", "-o", "y"), "given twice"},
                 {WORDS("f", "--json=1"), "takes no value"},
                 {WORDS("f", "g", "seed=1"), "put --set before it"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Arguments arguments;
        Error err = {0};
        cr_assert_not(arguments_parse(&arguments, &sample, cases[i].words, &err));
        assert_contains(err.message, cases[i].cause);
        arguments_free(&arguments);
    }
}
