/* nvidia-cuda-mps-control, simulated: starts a daemon, or gives it the commands on its input. */
#include <err.h>
#include <string.h>

#include "mps/mps.h"

static int pass_commands_on(void)
{
    struct mps_request request = {0};
    struct mps_reply reply;
    int status = EXIT_SUCCESS;
    while (fgets(request.command, sizeof request.command, stdin)) {
        request.command[strcspn(request.command, "\n")] = '\0';
        if (!mps_ask(&request, &reply)) {
            fputs("Cannot find MPS control daemon process\n", stderr);
            return EXIT_FAILURE;
        }
        fputs(reply.text, stdout);
        status |= reply.result;
    }
    return status;
}

int main(int argc, char **argv)
{
    if (argc == 1)
        return pass_commands_on();
    if (argc > 2 || (strcmp(argv[1], "-d") != 0 && strcmp(argv[1], "-f") != 0))
        errx(EXIT_FAILURE, "usage: nvidia-cuda-mps-control [-d | -f]");
    daemon_run(strcmp(argv[1], "-d") == 0);
}
