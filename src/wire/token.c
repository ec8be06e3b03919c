#include "wire/token.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#define DIGITS (TOKEN_SIZE - 1)

int token_read(const char *path, char token[TOKEN_SIZE], struct problem *problem)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    char text[4 * TOKEN_SIZE] = "";

    if (fd < 0)
        return problem_set(problem, "cannot read the token in %s: %s", path, strerror(errno));

    ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);

    /* An editor may have added a byte order mark or spaces, as well as a line ending. */
    const char *digits = text + strspn(text, " \t\r\n\xef\xbb\xbf");
    if (length < DIGITS || strspn(digits, "0123456789abcdef") != DIGITS) {
        errno = EINVAL;
        return problem_set(problem, "%s does not hold a token; copy it again from the broker",
                           path);
    }
    memcpy(token, digits, DIGITS);
    token[DIGITS] = '\0';
    return 0;
}

static int write_new_token(int fd)
{
    unsigned char secret[DIGITS / 2];
    char line[DIGITS + 1];

    if (getrandom(secret, sizeof secret, 0) != sizeof secret)
        return -1;
    for (size_t i = 0; i < sizeof secret; i++)
        snprintf(line + 2 * i, 3, "%02x", secret[i]);
    line[DIGITS] = '\n';
    return write(fd, line, sizeof line) == sizeof line ? 0 : -1;
}

int token_ensure(const char *path, char token[TOKEN_SIZE], struct problem *problem)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (fd < 0 && errno == EEXIST)
        return token_read(path, token, problem);
    if (fd < 0 || write_new_token(fd) < 0) {
        problem_format(problem, "cannot write a token to %s: %s", path, strerror(errno));
        if (fd >= 0) {
            close(fd);
            unlink(path);
        }
        return -1;
    }
    close(fd);
    return token_read(path, token, problem);
}

bool token_matches(const char token[TOKEN_SIZE], const char *offered)
{
    volatile unsigned difference = 0;

    if (strlen(offered) != DIGITS)
        return false;
    for (size_t i = 0; i < DIGITS; i++)
        difference |= (unsigned)(token[i] ^ offered[i]);
    return difference == 0;
}
