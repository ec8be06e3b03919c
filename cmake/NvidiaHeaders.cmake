# Defines nvidia_headers: cuda.h, cuda_runtime_api.h and nvml.h from NVIDIA's wheels. Also defines
# nvidia_cuda12_headers, from which the simulator builds its runtime for CUDA 12.
#
# Under pip the wheels are in the build environment. A plain CMake build fetches them into the
# build tree, unless AGA_NVIDIA_INCLUDE_DIR names a folder that holds the headers. Then nothing is
# fetched, and the headers of CUDA 12 are optional.

set(AGA_NVIDIA_INCLUDE_DIR "" CACHE PATH "Folder with cuda.h and nvml.h of CUDA 13.2")
set(AGA_NVIDIA_CUDA12_INCLUDE_DIR "" CACHE PATH "Folder with cuda_runtime_api.h of CUDA 12.9")

# Fetches those of pyproject.toml's wheels whose pins match `pattern`.
function(aga_fetch_nvidia_headers destination pattern)
  file(STRINGS "${PROJECT_SOURCE_DIR}/pyproject.toml" lines REGEX "\"nvidia-[a-z0-9-]+==")
  string(REGEX MATCHALL "${pattern}" wheels "${lines}")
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

# Sets `result` to the wheels' `folder` that holds `header`, for that major `version` of CUDA.
function(aga_find_nvidia_headers result version folder header)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  set(python_path "")
  if(SKBUILD)
    execute_process(
      COMMAND "${Python_EXECUTABLE}" -c "import sys; print(*sys.path, sep=';', end='')"
      OUTPUT_VARIABLE python_path)
  endif()
  set(fetched "${PROJECT_BINARY_DIR}/nvidia-headers/${version}")
  find_path(found ${header} PATHS ${python_path} "${fetched}" PATH_SUFFIXES ${folder}
            NO_DEFAULT_PATH NO_CACHE)
  if(NOT found)
    aga_fetch_nvidia_headers("${fetched}" "nvidia-[a-z0-9-]+==${version}[0-9.]+")
    set(found "${fetched}/${folder}")
  endif()
  set(${result} "${found}" PARENT_SCOPE)
endfunction()

set(nvidia_include "${AGA_NVIDIA_INCLUDE_DIR}")
set(nvidia_cuda12_include "${AGA_NVIDIA_CUDA12_INCLUDE_DIR}")
if(NOT AGA_NVIDIA_INCLUDE_DIR)
  aga_find_nvidia_headers(nvidia_include 13 nvidia/cu13/include nvml.h)
  if(NOT nvidia_cuda12_include)
    # An old PyTorch brings a wheel of the same name that is too old. That one lacks cuda_fp4.h.
    aga_find_nvidia_headers(nvidia_cuda12_include 12 nvidia/cuda_runtime/include cuda_fp4.h)
  endif()
endif()

add_library(nvidia_headers INTERFACE)
target_include_directories(nvidia_headers SYSTEM INTERFACE "${nvidia_include}")

if(nvidia_cuda12_include)
  add_library(nvidia_cuda12_headers INTERFACE)
  # The wheel lacks crt/host_defines.h. That has only macros, so the one of CUDA 13 serves.
  target_include_directories(nvidia_cuda12_headers SYSTEM INTERFACE
    "${nvidia_cuda12_include}" "${nvidia_include}")
endif()
