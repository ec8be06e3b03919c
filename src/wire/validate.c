#include "wire/validate.h"

#include <string.h>

#include "common/gpu_set.h"
#include "common/text.h"

#define DIGITS "0123456789"

static bool is_list_of(const char *list, const char *prefix, const char *letters, size_t longest)
{
    for (int count = 0; count < GPU_MAX && text_starts_with(list, prefix); count++) {
        size_t length = strlen(prefix) + strspn(list + strlen(prefix), letters);

        if (length == strlen(prefix) || length > longest)
            return false;
        if (list[length] != ',')
            return !list[length];
        list += length + 1;
    }
    return false;
}

bool validate_gpu_lists(const struct wire_message *message)
{
    const char *kind = text_starts_with(message->gpus, "MIG-") ? "MIG-" : "GPU-";

    return (!*message->gpus ||
            is_list_of(message->gpus, kind, DIGITS "abcdefABCDEF-", GPU_UUID_SIZE - 1)) &&
           (!*message->indices || is_list_of(message->indices, "", DIGITS, 2));
}
