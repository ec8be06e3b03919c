/* Kernels that do the same on a real GPU and on the simulator. Launch them with one thread. */
#pragma once

/* A step of the clock counts for 100 us at most, since a longer one was another process's turn. */
#define KERNELS_WAIT_PTX                         \
    "  .reg .s64 %left, %before, %now, %step;\n" \
    "  .reg .pred %more;\n"                      \
    "  ld.param.u64 %left, [ns];\n"              \
    "  mov.u64 %before, %globaltimer;\n"         \
    "again:\n"                                   \
    "  mov.u64 %now, %globaltimer;\n"            \
    "  sub.s64 %step, %now, %before;\n"          \
    "  min.s64 %step, %step, 100000;\n"          \
    "  mov.s64 %before, %now;\n"                 \
    "  sub.s64 %left, %left, %step;\n"           \
    "  setp.gt.s64 %more, %left, 0;\n"           \
    "  @%more bra again;\n"

/*
 * spin(u64 nanoseconds) occupies the GPU for that long.
 * touch(u64 address, u64 nanoseconds) does so too, then adds 1 to the 64-bit word at the address.
 */
#define KERNELS_PTX                                                              \
    ".version 7.0\n"                                                             \
    ".target sm_52\n"                                                            \
    ".address_size 64\n"                                                         \
    ".visible .entry spin(.param .u64 ns)\n"                                     \
    "{\n" KERNELS_WAIT_PTX "  ret;\n"                                            \
    "}\n"                                                                        \
    ".visible .entry touch(.param .u64 address, .param .u64 ns)\n"               \
    "{\n"                                                                        \
    "  .reg .u64 %word;\n" KERNELS_WAIT_PTX "  ld.param.u64 %word, [address];\n" \
    "  red.add.u64 [%word], 1;\n"                                                \
    "  ret;\n"                                                                   \
    "}\n"
