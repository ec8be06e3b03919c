#include "unit.h"

#include <stdlib.h>
#include <string.h>

#include "wire/message.h"

/* An ask for a quarter of an A100, byte for byte as protocol 1 has it. */
static const char ask[] = "\x19\0\0\0\x02\0"
                          "\x08\0\0\0\x07\0\x90\xd0\x03\0\0\0\0\0"
                          "\x05\0\0\0\x11\0A100";

TEST(the_layout_is_fixed)
{
    struct wire_message message = {.type = WIRE_ASK, .demand.gpus = 250000, .on = "A100"};
    uint8_t frame[64];

    assert_int_equal(wire_encode(&message, NULL, 0), sizeof ask);
    assert_int_equal(wire_encode(&message, frame, sizeof frame), sizeof ask);
    assert_memory_equal(frame, ask, sizeof ask);

    assert_int_equal(wire_decode(frame, sizeof ask, &message), 0);
    assert_int_equal(message.type, WIRE_ASK);
    assert_int_equal(message.demand.gpus, 250000);
    assert_string_equal(message.on, "A100");
    assert_string_equal(message.name, "");
}

TEST(a_field_from_a_later_version_is_skipped)
{
    struct wire_message message;
    uint8_t frame[sizeof ask];

    memcpy(frame, ask, sizeof ask);
    frame[10] = 200;
    assert_int_equal(wire_decode(frame, sizeof frame, &message), 0);
    assert_int_equal(message.demand.gpus, 0);
    assert_string_equal(message.on, "A100");
}

TEST(a_frame_that_does_not_fit_is_not_written_past_the_buffer)
{
    struct wire_message message = {.type = WIRE_ASK, .demand.gpus = 250000, .on = "A100"};
    uint8_t frame[sizeof ask];

    for (size_t size = 0; size < sizeof ask; size++) {
        memset(frame, 0xee, sizeof frame);
        assert_int_equal(wire_encode(&message, frame, size), sizeof ask);
        for (size_t at = size; at < sizeof frame; at++)
            assert_int_equal(frame[at], 0xee);
    }
}

/* Each damaged frame has a block of its own size, so that a sanitizer sees any overrun. */
TEST(damaged_frames_are_refused_or_read_within_their_bounds)
{
    struct wire_message message;
    uint64_t seed = 1;
    unsigned refused = 0;

    for (int round = 0; round < 20000; round++) {
        size_t size = WIRE_HEADER_SIZE + random_below(&seed, sizeof ask - WIRE_HEADER_SIZE + 1);
        uint8_t *frame = malloc(size);

        memcpy(frame, ask, size);
        frame[0] = (uint8_t)(size - WIRE_HEADER_SIZE);
        frame[random_below(&seed, (unsigned)size)] = (uint8_t)random_below(&seed, 32);
        if (wire_decode(frame, size, &message) < 0)
            refused++;
        else
            assert_true(strlen(message.on) + strlen(message.text) < size);
        free(frame);
    }
    assert_in_range(refused, 1000, 19900);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_layout_is_fixed),
        cmocka_unit_test(a_field_from_a_later_version_is_skipped),
        cmocka_unit_test(a_frame_that_does_not_fit_is_not_written_past_the_buffer),
        cmocka_unit_test(damaged_frames_are_refused_or_read_within_their_bounds),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
