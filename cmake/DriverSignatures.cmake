# Writes `output` with two macros for each function in cuda.h: PARAMETERS_name is its parameter
# list, and ARGUMENTS_name passes those on. The interposer makes its plain wrappers from them.
function(aga_driver_signatures output)
  get_target_property(folder nvidia_headers INTERFACE_INCLUDE_DIRECTORIES)
  execute_process(
    COMMAND "${CMAKE_C_COMPILER}" -E -P -w -x c -D__CUDA_API_VERSION_INTERNAL "${folder}/cuda.h"
    OUTPUT_VARIABLE header COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX REPLACE "[ \t\n]+" " " header "${header}")
  string(REGEX MATCHALL "CUresult cu[A-Za-z0-9_]+ ?\\([^()]*\\)" declarations "${header}")

  set(text "")
  foreach(declaration IN LISTS declarations)
    string(REGEX MATCH "(cu[A-Za-z0-9_]+) ?(\\(.*)" ignored "${declaration}")
    set(name "${CMAKE_MATCH_1}")
    set(parameters "${CMAKE_MATCH_2}")
    string(REGEX REPLACE "[^,(]*[ *]([A-Za-z0-9_]+) ?([,)])" "\\1\\2" arguments "${parameters}")
    string(REPLACE "(void)" "()" arguments "${arguments}")
    string(APPEND text "#define PARAMETERS_${name} ${parameters}\n"
                       "#define ARGUMENTS_${name} ${arguments}\n")
  endforeach()
  file(CONFIGURE OUTPUT "${output}" CONTENT "${text}")
endfunction()
