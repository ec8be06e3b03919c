/* A program built with AddressSanitizer refuses to start after a preloaded library, in case that
 * replaces malloc(). The interposer does not, so it turns the check off. */

/* NOLINTBEGIN(bugprone-reserved-identifier): the sanitizer's name */
const char *__asan_default_options(void);

const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}
/* NOLINTEND(bugprone-reserved-identifier) */
