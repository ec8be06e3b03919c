#include "broker/api/metrics/page.h"

#include <stdarg.h>

#include "common/text.h"

void page_family(struct page *page, const char *name, const char *help)
{
    page->family = name;
    evbuffer_add_printf(page->text, "# HELP %s %s\n# TYPE %s %s\n", name, help, name,
                        text_ends_with(name, "_total") ? "counter" : "gauge");
}

static void add_quoted(struct evbuffer *text, const char *value)
{
    char plain[256];

    text_plain(plain, sizeof plain, value);
    evbuffer_add(text, "\"", 1);
    for (const char *at = plain; *at; at++) {
        if (*at == '"' || *at == '\\')
            evbuffer_add(text, "\\", 1);
        evbuffer_add(text, at, 1);
    }
    evbuffer_add(text, "\"", 1);
}

void page_sample(struct page *page, double value, ...)
{
    char lead = '{';
    const char *label;
    va_list labels;

    evbuffer_add_printf(page->text, "%s", page->family);
    va_start(labels, value);
    for (; (label = va_arg(labels, const char *)); lead = ',') {
        evbuffer_add_printf(page->text, "%c%s=", lead, label);
        add_quoted(page->text, va_arg(labels, const char *));
    }
    va_end(labels);
    evbuffer_add_printf(page->text, "%s %.15g\n", lead == ',' ? "}" : "", value);
}

void page_single(struct page *page, const char *name, const char *help, double value)
{
    page_family(page, name, help);
    page_sample(page, value, NULL);
}
