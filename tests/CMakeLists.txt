find_package(PkgConfig REQUIRED)
pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

function(aga_unit_test name)
  add_executable(test_${name} unit/test_${name}.c)
  target_link_libraries(test_${name} PRIVATE ${ARGN} PkgConfig::cmocka)
  add_test(NAME ${name} COMMAND test_${name})
endfunction()

aga_unit_test(quantity aga_common)
aga_unit_test(text aga_common)
aga_unit_test(cgroup aga_common)
aga_unit_test(message aga_wire)
aga_unit_test(selection aga_assigner)
aga_unit_test(pace aga_sched)
aga_unit_test(sched aga_sched)
aga_unit_test(sched_model aga_sched)
aga_unit_test(sched_adaptive aga_sched)
aga_unit_test(sched_properties aga_sched)

# These are built against the installed product. They are here for the warnings and the linters.
file(GLOB programs CONFIGURE_DEPENDS programs/*.c ../samples/*.c ../bench/*.c)
add_library(programs OBJECT ${programs})
target_link_libraries(programs PRIVATE aga aga_sched nvidia_headers)
