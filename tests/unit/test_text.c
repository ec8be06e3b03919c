#include "unit.h"

#include "common/text.h"

TEST(plain_text_keeps_every_language_and_no_control)
{
    static const char *const cases[][2] = {
        {"né 日本 🙂", "né 日本 🙂"},
        {"a\nb\x1b[2J\x7f", "a\\x0ab\\x1b[2J\\x7f"},
        {"\xc2\x9b", "\\xc2\\x9b"},                   /* a C1 control */
        {"\xc0\xaf", "\\xc0\\xaf"},                   /* too long a form */
        {"\xed\xa0\x80", "\\xed\\xa0\\x80"},          /* a surrogate */
        {"\xf4\x90\x80\x80", "\\xf4\\x90\\x80\\x80"}, /* beyond Unicode */
        {"\xe6\x97", "\\xe6\\x97"},                   /* cut short */
    };
    char plain[64];

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        text_plain(plain, sizeof plain, cases[i][0]);
        assert_string_equal(plain, cases[i][1]);
    }
}

TEST(plain_text_is_cut_between_characters)
{
    char plain[6];

    text_plain(plain, sizeof plain, "日本");
    assert_string_equal(plain, "日");
    text_plain(plain, sizeof plain, "ab\n");
    assert_string_equal(plain, "ab");
}

TEST(lists_keep_their_empty_items)
{
    static const char *const expected[] = {"0", "a b", "", "lon", ""};
    const char *list = "0, a b ,,longer,";
    char item[4];

    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        assert_true(text_next_item(&list, item, sizeof item));
        assert_string_equal(item, expected[i]);
    }
    assert_false(text_next_item(&list, item, sizeof item));
}

TEST(numbers_are_padded_and_never_cut)
{
    char text[2 * TEXT_DIGITS_MAX] = "";
    char *end = text_put_number(text, 0, 1);

    end = text_put_number(end, 7, 3);
    text_put_number(end, INT64_MAX, 2);
    assert_string_equal(text, "00079223372036854775807");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(plain_text_keeps_every_language_and_no_control),
        cmocka_unit_test(plain_text_is_cut_between_characters),
        cmocka_unit_test(lists_keep_their_empty_items),
        cmocka_unit_test(numbers_are_padded_and_never_cut),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
