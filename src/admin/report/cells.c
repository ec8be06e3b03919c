#include "admin/report/cells.h"

#include <glib.h>
#include <stdio.h>
#include <time.h>

#include "common/text.h"

#define DAY_MS 86400000
#define YEAR_10000_MS INT64_C(253402300800000)

static char *put_missing(const struct cells *cells, char *to)
{
    return cells->json ? cells_raw(to, "null") : to;
}

char *cells_number(const struct cells *cells, char *to, int64_t number)
{
    return number < 0 ? put_missing(cells, to) : text_put_number(to, number, 1);
}

static char *put_fraction(char *to, unsigned thousandths)
{
    char *end = text_put_number(to, thousandths, 4);

    *to = '.';
    return end;
}

char *cells_thousandths(const struct cells *cells, char *to, int64_t thousandths)
{
    if (thousandths < 0)
        return put_missing(cells, to);
    to = text_put_number(to, thousandths / 1000, 1);
    if (thousandths % 1000 == 0)
        return to;
    to = put_fraction(to, (unsigned)(thousandths % 1000));
    while (to[-1] == '0')
        to--;
    return to;
}

static void set_date(struct cells *cells, int64_t day)
{
    time_t midnight = day * (DAY_MS / 1000);
    struct tm date;

    cells->day = day;
    strftime(cells->date, sizeof cells->date, "%FT", gmtime_r(&midnight, &date));
}

static char *put_time_of_day(char *to, unsigned ms)
{
    to = cells_raw(text_put_number(to, ms / 3600000, 2), ":");
    to = cells_raw(text_put_number(to, ms / 60000 % 60, 2), ":");
    return cells_raw(put_fraction(text_put_number(to, ms / 1000 % 60, 2), ms % 1000), "Z");
}

static char *put_quote(char *to, bool wanted)
{
    *to = '"';
    return to + wanted;
}

char *cells_moment(struct cells *cells, char *to, int64_t ms)
{
    if (ms < 0 || ms >= YEAR_10000_MS)
        return put_missing(cells, to);
    if (!*cells->date || ms / DAY_MS != cells->day)
        set_date(cells, ms / DAY_MS);
    to = cells_bytes(put_quote(to, cells->json), cells->date, sizeof cells->date - 1);
    return put_quote(put_time_of_day(to, (unsigned)(ms % DAY_MS)), cells->json);
}

/* These two take one character from *text, or one invalid byte. No control character lies beyond
 * U+FFFF. */
static char *put_unprintable(const struct cells *cells, char *to, const char **text)
{
    gunichar point = g_utf8_get_char_validated(*text, -1);
    bool whole = cells->json && g_unichar_validate(point);
    unsigned char first = (unsigned char)**text;

    *text += whole ? g_unichar_to_utf8(point, NULL) : 1;
    if (cells->json)
        return to + sprintf(to, "\\u%04x", whole ? point : 0xfffd);
    return to + sprintf(to, "\\x%02x", first);
}

static char *put_special(const struct cells *cells, char *to, const char **text)
{
    const char *start = *text;
    size_t length = text_printable(start);

    if (!length)
        return put_unprintable(cells, to, text);
    if (*start == '"' || (*start == '\\' && cells->json))
        *to++ = cells->json ? '\\' : '"';
    *text += length;
    return cells_bytes(to, start, length);
}

/* A spreadsheet takes a cell for a formula by its first character, unless that is an apostrophe. */
static bool looks_like_formula(const char *text)
{
    while (*text == ' ')
        text++;
    return *text == '=' || *text == '+' || *text == '-' || *text == '@';
}

char *cells_text(const struct cells *cells, char *to, const char *text)
{
    bool quoted = cells->json || strpbrk(text, "\",;");

    to = put_quote(to, quoted);
    if (!cells->json && looks_like_formula(text))
        *to++ = '\'';
    while (*text) {
        if (*text >= ' ' && *text <= '~' && *text != '"' && *text != '\\')
            *to++ = *text++;
        else
            to = put_special(cells, to, &text);
    }
    return put_quote(to, quoted);
}
