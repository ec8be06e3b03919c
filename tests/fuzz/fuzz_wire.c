/* A frame that is accepted says the same after it is written again, and in no more bytes. What
 * a client lets through as a list of GPUs is safe in a shell.  */
#include "common/gpu_set.h"
#include "fuzz.h"
#include "wire/validate.h"

static void check_list(const char *list)
{
    assert(strlen(list) < GPU_LIST_SIZE);
    for (; *list; list++)
        assert(g_ascii_isalnum(*list) || *list == '-' || *list == ',');
}

static void check_message(const struct wire_message *message, size_t most)
{
    struct wire_message again;
    uint8_t no_room;
    size_t size = wire_encode(message, &no_room, 0);
    g_autofree uint8_t *first = g_malloc(size);
    g_autofree uint8_t *second = g_malloc(size);
    g_autofree uint8_t *too_small = g_malloc(size - 1);

    assert(size <= most);
    assert(wire_encode(message, too_small, size - 1) == size);
    assert(wire_encode(message, first, size) == size && wire_frame_size(first) == size);
    assert(wire_decode(first, size, &again) == 0);
    assert(again.type == message->type && again.job == message->job);
    assert(strcmp(again.name, message->name) == 0 && strcmp(again.text, message->text) == 0);
    assert(wire_encode(&again, second, size) == size && memcmp(first, second, size) == 0);
    if (validate_gpu_lists(message)) {
        check_list(message->gpus);
        check_list(message->indices);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct wire_message message;

    if (wire_decode(data, size, &message) == 0) {
        assert(wire_frame_size(data) == size);
        check_message(&message, size);
    }
    if (size < WIRE_HEADER_SIZE)
        return 0;

    /* Few inputs state their own length, and the others would never reach the fields. */
    g_autofree uint8_t *mended = g_memdup2(data, size);
    uint32_t length = GUINT32_TO_LE(size - WIRE_HEADER_SIZE);

    memcpy(mended, &length, sizeof length);
    if (wire_decode(mended, size, &message) == 0)
        check_message(&message, size);
    return 0;
}
