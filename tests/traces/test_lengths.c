#include "tests/traces/importing.h"

#define AZURE "TIMESTAMP,ContextTokens,GeneratedTokens\n"

Test(lengths, every_spelling_gives_the_same_arrivals) {
    static const char *const spellings[] = {
        AZURE "2023-12-31 23:59:59.7500000,1200,5\n2024-01-01 00:00:01.2500001,30,7\n",
        AZURE "2024-01-01T01:59:59.75+02:00,'1,200',5.0\n,,\n" AZURE
              "2024-01-01T00:00:01.2500001Z,30,7",
        "Trace; exported\r\n\r\n'generated tokens' ; Context_Tokens;note;Timestamp\r\n"
        "5;1 200;'a;\r\n''b';31.12.2023 23:59:59,75\r\n 7 ; 30 ;;01.01.2024 00:00:01,2500001\r\n",
        "Timestamp\tRequest tokens\tResponse tokens\n10\t1200\t5\n11,5000001\t30\t7\n",
        "{'timestamp':1000,'input_length':1200,'output_length':5,'hash_ids':[0]}\n"
        "{'timestamp':2500.0001,'input_length':30,'output_length':7}",
    };
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        assert_imports(spellings[i], NULL, "1 1200+5 at 0\n2 30+7 at 1.5000001\n");
    }
}

Test(lengths, arrivals_count_from_the_earliest_and_failures_are_skipped) {
    assert_imports(
        "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
        "45,GPT-4,10,2,12,API log\n5,GPT-4,20,3,23,Conversation log\n"
        "50,GPT-4,20,0,20,API log\n51,GPT-4,many,1,2,API log\n1,2,3,4,5,6,7\n",
        NULL,
        "1 API log 10+2 at 40\n2 Conversation log 20+3 at 0\n"
        "skipped 1 at a:4: the output is empty\n"
        "skipped 1 at a:5: Request tokens must be a whole number from 0 up, not \"many\"\n"
        "skipped 1 at a:6: the row has 7 cells, and the header 6\n");
}

Test(lengths, timestamps_are_for_all_rows_or_none) {
    assert_imports(AZURE ",1,1\n7,2,2\n", NULL,
                   "2 2+2 at 0\nskipped 1 at a:2: timestamp is missing\n");
    assert_imports("ContextTokens,GeneratedTokens\n3,4\n", NULL, "1 3+4\n");
}

Test(lengths, an_ambiguous_file_stops_with_its_line) {
    assert_import_mentions(AZURE "1,1,1\n01/02/2024 10:00,1,1\n",
                           "/a:3: timestamp must be a time that");
    assert_import_mentions(AZURE "2023-02-30 10:00:00,1,1\n", "/a:2: timestamp must be");
    assert_import_mentions(AZURE "1,1.200,1\n", "/a:2: ContextTokens must be written without");
    assert_import_mentions(AZURE "1,1,1\n2,'1,1\n3,1,1\n", "/a:3: a quoted cell is not closed");
    assert_import_mentions("ContextTokens,GeneratedTokens,ContextTokens\n",
                           "/a:1: two columns are named");
    assert_import_mentions("a,b\n1,2\n",
                           "/a:1: neither JSON, nor CSV with a header of known columns");
}

Test(lengths, bailian_is_in_seconds_and_a_near_relative_is_refused) {
    assert_imports("{'chat_id':7,'parent_chat_id':-1,'timestamp':10.5,'input_length':40,'output_"
                   "length':2,'type':'text'}\n"
                   "{'chat_id':8,'parent_chat_id':7,'timestamp':12.25,'input_length':9,'output_"
                   "length':1,'type':'file'}",
                   NULL, "1 text 40+2 at 0\n2 file 9+1 at 1.75\n");
    const char *relative = "{'parent_chat_id':1,'timestamp':1,'input_length':4,'output_length':2}\n"
                           "{'parent_chat_id':1,'timestamp':3,'input_length':4,'output_length':2}";
    assert_import_mentions(relative, "/a:1: the fields leave the unit of timestamp in doubt");
    assert_contains(imported_with((ImportOptions){.time_unit_ns = 1e9}, relative, NULL),
                    "4+2 at 2\n");
}

Test(lengths, hash_ids_are_kept_with_their_block_size) {
    assert_imports(
        "{'timestamp':0,'input_length':600,'output_length':2,'hash_ids':[4.0,9]}\n"
        "{'chat_id':1,'timestamp':0,'input_length':20,'output_length':2,'hash_ids':[-7,-7]}\n"
        "{'timestamp':0,'input_length':600,'output_length':2}",
        NULL, "1 600+2 at 0\n2 20+2 at 0\n3 600+2 at 0\n");
    TraceSet traces;
    Error err;
    assert_ok(traces_load(&traces, scratch_path("traces.jsonl"), NULL, &err), err);
    const Trace *trace = traces.items;
    cr_assert(trace[0].hash_block_size == 512 && trace[0].hash_count == 2);
    cr_assert(trace[0].hash_ids[0] == 4 && trace[0].hash_ids[1] == 9);
    cr_assert(trace[1].hash_block_size == 16 && trace[1].hash_ids[0] == trace[1].hash_ids[1]);
    cr_assert(trace[2].hash_block_size == 0 && trace[2].hash_count == 0);
    traces_free(&traces);
}
