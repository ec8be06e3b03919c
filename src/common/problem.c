#include "common/problem.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "common/text.h"

void problem_format(struct problem *problem, const char *format, ...)
{
    char text[sizeof problem->text];
    int saved = errno;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    text_plain(problem->text, sizeof problem->text, text);
    errno = saved;
}
