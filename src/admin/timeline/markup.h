/* Writing HTML. */
#pragma once

#include <glib.h>

#define markup_add g_string_append_printf /* for our own text alone */

/* Appends anyone's text as plain text, cut to at most `cells` of a terminal's width. */
void markup_text(GString *page, const char *text, int cells);
