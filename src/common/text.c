#include "common/text.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

const char *text_speaker;

void text_copy(char *to, size_t size, const char *from)
{
    size_t length = strnlen(from, size - 1);

    memcpy(to, from, length);
    to[length] = '\0';
}

void text_append(char *to, size_t size, const char *format, ...)
{
    size_t used = strlen(to);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(to + used, size - used, format, arguments);
    va_end(arguments);
}

void text_append_item(char *list, size_t size, const char *item)
{
    text_append(list, size, "%s%s", *list ? "," : "", item);
}

static bool needs_quotes(const char *word)
{
    static const char harmless[] = "%+,-./0123456789:=@_"
                                   "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

    return !*word || word[strspn(word, harmless)];
}

void text_append_quoted(char *to, size_t size, const char *word)
{
    if (!needs_quotes(word)) {
        text_append(to, size, "%s", word);
        return;
    }
    text_append(to, size, "'");
    for (const char *quote; (quote = strchr(word, '\'')); word = quote + 1)
        text_append(to, size, "%.*s'\\''", (int)(quote - word), word);
    text_append(to, size, "%s'", word);
}

char *text_put_number(char *to, int64_t number, int width)
{
    char digits[TEXT_DIGITS_MAX];
    int count = 0;

    for (uint64_t rest = (uint64_t)number; rest || count < width; rest /= 10)
        digits[count++] = (char)('0' + rest % 10);
    while (count)
        *to++ = digits[--count];
    return to;
}

bool text_next_item(const char **list, char *item, size_t size)
{
    if (!*list)
        return false;

    const char *start = *list + strspn(*list, " \t");
    const char *end = strchrnul(start, ',');

    *list = *end ? end + 1 : NULL;
    while (end > start && isblank((unsigned char)end[-1]))
        end--;
    snprintf(item, size, "%.*s", (int)(end - start), start);
    return true;
}

bool text_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool text_ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text);
    size_t tail = strlen(suffix);

    return length >= tail && strcmp(text + length - tail, suffix) == 0;
}

const char *text_base_name(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

static bool is_printable(uint32_t point)
{
    bool control = point < 0x20 || (point >= 0x7f && point < 0xa0);
    bool surrogate = point >= 0xd800 && point < 0xe000;
    /* Line separators and direction overrides, which rearrange what follows them. */
    bool layout = (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);

    return !control && !surrogate && !layout && point <= 0x10ffff;
}

size_t text_printable(const char *text)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;

    if (bytes[0] < 0x80)
        return is_printable(bytes[0]);
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
        return 0;

    size_t length = 2U + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
    uint32_t point = bytes[0] & (0x7fU >> length);

    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (bytes[i] & 0x3fU);
    }
    return point >= smallest[length] && is_printable(point) ? length : 0;
}

void text_plain(char *to, size_t size, const char *from)
{
    size_t used = 0;

    while (*from) {
        size_t length = text_printable(from);
        size_t needed = length ? length : sizeof "\\xNN" - 1;

        if (used + needed >= size)
            break;
        if (length)
            memcpy(to + used, from, length);
        else
            snprintf(to + used, size - used, "\\x%02x", (unsigned char)*from);
        used += needed;
        from += length ? length : 1;
    }
    to[used] = '\0';
}

void text_say(const char *format, ...)
{
    char sentence[1024];
    char line[sizeof sentence];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(sentence, sizeof sentence, format, arguments);
    va_end(arguments);
    text_plain(line, sizeof line, sentence);
    fprintf(stderr, "%s: %s\n", text_speaker ? text_speaker : program_invocation_short_name, line);
}
