/* gpu_assigner resume GPU... */
#include <sysexits.h>

#include "admin/servicing.h"

int command_resume(struct admin *admin, char **words)
{
    static const struct option_spec options[] = {{0}};
    struct servicing servicing;
    struct wire_message welcome;

    command_parse_operands("resume", "GPU...", options, words, NULL);

    int code = servicing_open(&servicing, admin, "resume", words, &welcome);
    if (code != EX_OK)
        return code;
    code = servicing_call(&servicing, "resume", NULL);
    if (code == EX_OK)
        servicing_print(&servicing, "is in service");
    return servicing_close(&servicing, code);
}
