# Lists of names taken from NVIDIA's headers, so that none is kept by hand.

# Writes `output` with one line for each distinct match of `pattern` in the preprocessed `header`.
# `headers` is the target that has it, and `line` a regex replacement. Further arguments go to the
# preprocessor.
function(sim_list_from_header headers output header pattern line)
  get_target_property(folders ${headers} INTERFACE_INCLUDE_DIRECTORIES)
  list(TRANSFORM folders PREPEND -I OUTPUT_VARIABLE include_flags)
  file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/probe.c" "#include <${header}>\n")
  execute_process(
    COMMAND "${CMAKE_C_COMPILER}" -E -P -w ${include_flags} ${ARGN}
            "${CMAKE_CURRENT_BINARY_DIR}/probe.c"
    OUTPUT_VARIABLE text COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "${pattern}" names "${text}")
  if(NOT names)
    message(FATAL_ERROR "Nothing in ${header} matches ${pattern}")
  endif()
  list(TRANSFORM names REPLACE "${pattern}" "${line}")
  list(REMOVE_DUPLICATES names)
  list(JOIN names "\n" lines)
  file(CONFIGURE OUTPUT "${headers}/${output}" CONTENT "${lines}\n")
endfunction()
