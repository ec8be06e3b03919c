/* Prometheus's text format. */
#pragma once

#include <event2/buffer.h>

struct page {
    struct evbuffer *text;
    const char *family; /* whose samples are being written */
};

/* Begins a counter if the name ends in _total, and otherwise a gauge. */
void page_family(struct page *page, const char *name, const char *help);

/* The value is followed by labels' names and values in turn, and by NULL. */
void page_sample(struct page *page, double value, ...) __attribute__((sentinel));

/* A family of one sample. */
void page_single(struct page *page, const char *name, const char *help, double value);
