#include "unit.h"

#include "broker/gpus/selection.h"

/* A mixed machine, whose PCI order is not NVML's. */
static struct survey machine = {
    .gpu_count = 4,
    .gpus =
        {
            {.uuid = "GPU-aa11", .name = "NVIDIA A100-SXM4-80GB", .bus = "00000000:3B:00.0"},
            {.uuid = "GPU-aa22", .name = "NVIDIA A10", .bus = "00000000:1A:00.0"},
            {.uuid = "GPU-bb33", .name = "NVIDIA GeForce RTX 4090", .bus = "00000000:AF:00.0"},
            {.uuid = "GPU-cc44", .name = "NVIDIA A100-SXM4-80GB", .bus = "00000000:D8:00.0"},
        },
};

static gpu_set by_list(const char *list)
{
    struct problem problem;
    gpu_set gpus;

    return selection_by_list(&machine, list, &gpus, &problem) < 0 ? 0 : gpus;
}

TEST(lists_take_indices_uuids_and_models)
{
    assert_int_equal(by_list("0,2"), 0x5);
    assert_int_equal(by_list("a100"), 0x9);
    assert_int_equal(by_list("A10"), 0x2);
    assert_int_equal(by_list("4090"), 0x4);
    assert_int_equal(by_list("RTX 4090, GPU-cc"), 0xc);
    assert_int_equal(by_list("0,4"), 0);
    assert_int_equal(by_list("GPU-aa"), 0);
}

TEST(masks_count_in_pci_order_and_end_at_a_bad_entry)
{
    assert_int_equal(selection_by_mask(&machine, "0"), 0x2);
    assert_int_equal(selection_by_mask(&machine, "1,2,-1,3"), 0x5);
    assert_int_equal(selection_by_mask(&machine, "GPU-cc44,GPU-aa,GPU-bb"), 0x8);
    assert_int_equal(selection_by_mask(&machine, "A100"), 0);
}

TEST(a_mask_counts_among_the_cards_that_its_process_can_open)
{
    assert_int_equal(selection_by_mask_among(&machine, "0", 0x4), 0x4);
    assert_int_equal(selection_by_mask_among(&machine, "1", 0x9), 0x8);
    assert_int_equal(selection_by_mask_among(&machine, "1", 0x4), 0);
    assert_int_equal(selection_by_mask_among(&machine, "GPU-bb,GPU-cc", 0x4), 0x4);
}

TEST(a_list_of_uuids_goes_on_past_a_gpu_that_has_gone)
{
    assert_int_equal(selection_by_uuids(&machine, "GPU-dd55,GPU-bb33"), 0x4);
}

TEST(a_gpu_split_by_mig_makes_the_pci_order_unknown)
{
    machine.gpus[3].mig = true;
    assert_int_equal(survey_pci_index(&machine, 0), -1);
    machine.gpus[3].mig = false;
    assert_int_equal(survey_pci_index(&machine, 0), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lists_take_indices_uuids_and_models),
        cmocka_unit_test(masks_count_in_pci_order_and_end_at_a_bad_entry),
        cmocka_unit_test(a_mask_counts_among_the_cards_that_its_process_can_open),
        cmocka_unit_test(a_list_of_uuids_goes_on_past_a_gpu_that_has_gone),
        cmocka_unit_test(a_gpu_split_by_mig_makes_the_pci_order_unknown),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
