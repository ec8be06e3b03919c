/* CUDA_VISIBLE_DEVICES and CUDA_DEVICE_ORDER, on four GPUs with known UUIDs. */
#include "driver/visibility.h"
#include "fixture.h"

#define PCI "PCI_BUS_ID"

static const struct example {
    const char *order;
    const char *visible;
    const char *gpus; /* a digit for each ordinal */
    CUresult result;
} examples[] = {
    {NULL, NULL, "3210", CUDA_SUCCESS},
    {"FASTEST_FIRST", "0,2", "31", CUDA_SUCCESS},
    {PCI, NULL, "0123", CUDA_SUCCESS},
    {PCI, "2,0", "20", CUDA_SUCCESS},
    {PCI, "0,2,-1,1", "02", CUDA_SUCCESS},
    {PCI, "1,4,2", "1", CUDA_SUCCESS},
    {PCI, "1,,2", "1", CUDA_SUCCESS},
    {PCI, "1gpu,2", "12", CUDA_SUCCESS},
    {NULL, "GPU-b0000000-0000-0000-0000-000000000000", "2", CUDA_SUCCESS},
    {NULL, "GPU-c,GPU-a1", "31", CUDA_SUCCESS},
    {NULL, "GPU-c,GPU-a,GPU-b", "3", CUDA_SUCCESS},
    {PCI, "", "", CUDA_ERROR_NO_DEVICE},
    {PCI, "all", "", CUDA_ERROR_NO_DEVICE},
    {PCI, "GPU-d", "", CUDA_ERROR_NO_DEVICE},
    {PCI, "99999999999999999999", "", CUDA_ERROR_NO_DEVICE},
    {PCI, "1,1", "", CUDA_ERROR_INVALID_DEVICE},
};

TEST(lists_are_read_as_the_driver_reads_them)
{
    static struct machine_state four = {
        .gpu_count = 4,
        .gpus = {{.uuid = {0xa0}}, {.uuid = {0xa1}}, {.uuid = {0xb0}}, {.uuid = {0xc0}}},
    };
    for (size_t i = 0; i < sizeof examples / sizeof *examples; i++) {
        const struct example *example = &examples[i];
        unsigned gpus[MACHINE_MAX_GPUS];
        char digits[MACHINE_MAX_GPUS + 1] = "";
        int count;
        CUresult result = visibility_resolve(&(struct machine){.state = &four}, example->order,
                                             example->visible, gpus, &count);
        for (int ordinal = 0; result == CUDA_SUCCESS && ordinal < count; ordinal++)
            digits[ordinal] = (char)('0' + gpus[ordinal]);
        assert_string_equal(digits, example->gpus);
        assert_int_equal(result, example->result);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(lists_are_read_as_the_driver_reads_them)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
