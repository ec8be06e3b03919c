# Defines nvidia_headers: cuda.h, cuda_runtime_api.h and nvml.h from NVIDIA's wheels.
#
# Under pip the wheels are in the build environment. A plain CMake build fetches them into the
# build tree, unless AGA_NVIDIA_INCLUDE_DIR names a folder that holds the headers.

set(AGA_NVIDIA_INCLUDE_DIR "" CACHE PATH "Folder with cuda.h and nvml.h of CUDA 13.2")

function(aga_fetch_nvidia_headers destination)
  file(STRINGS "${PROJECT_SOURCE_DIR}/pyproject.toml" lines REGEX "\"nvidia-[a-z-]+==")
  string(REGEX MATCHALL "nvidia-[a-z-]+==[0-9.]+" wheels "${lines}")
  message(STATUS "Fetching NVIDIA's headers: ${wheels}")
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -m pip install --quiet --no-deps --upgrade
            --target "${destination}" ${wheels}
    RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "pip could not fetch NVIDIA's headers. Install pip for "
                        "${Python_EXECUTABLE}, or set AGA_NVIDIA_INCLUDE_DIR.")
  endif()
endfunction()

set(nvidia_include "${AGA_NVIDIA_INCLUDE_DIR}")
if(NOT nvidia_include)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import sys; print(*sys.path, sep=';', end='')"
    OUTPUT_VARIABLE python_path)
  set(fetched "${PROJECT_BINARY_DIR}/nvidia-headers")
  if(NOT SKBUILD)
    set(python_path "")
  endif()
  find_path(found nvml.h PATHS ${python_path} "${fetched}" PATH_SUFFIXES nvidia/cu13/include
            NO_DEFAULT_PATH NO_CACHE)
  if(found)
    set(nvidia_include "${found}")
  else()
    aga_fetch_nvidia_headers("${fetched}")
    set(nvidia_include "${fetched}/nvidia/cu13/include")
  endif()
endif()

add_library(nvidia_headers INTERFACE)
target_include_directories(nvidia_headers SYSTEM INTERFACE "${nvidia_include}")
