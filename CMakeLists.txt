cmake_minimum_required(VERSION 3.21)
project(tokenshard LANGUAGES C)

option(TOKENSHARD_CHECKED "Check bounds, and run under AddressSanitizer and UBSan" OFF)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Cython MODULE REQUIRED)
include(UseCython)

set(source_root "${PROJECT_SOURCE_DIR}/src")
if(TOKENSHARD_CHECKED)
  set(checks "boundscheck=True,initializedcheck=True")
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_compile_options(${sanitizers} -Og -g1 -fno-omit-frame-pointer)
  add_link_options(${sanitizers})
else()
  set(checks "boundscheck=False,initializedcheck=False")
endif()

# Cython's memoryview code is most of a small kernel, so it is compiled once, for all of them.
add_custom_command(OUTPUT _cython.c COMMAND Cython::Cython -3 --generate-shared=_cython.c)
Python_add_library(_cython MODULE _cython.c WITH_SOABI)
install(TARGETS _cython DESTINATION tokenshard)

# Every .pyx is an extension module, installed beside the Python that owns it.
# No -march flag: cluster nodes differ, so the kernels choose their SIMD path at run time.
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS RELATIVE "${source_root}" "${source_root}/*.pyx")
foreach(kernel IN LISTS kernels)
  cmake_path(GET kernel PARENT_PATH package)
  cmake_path(GET kernel STEM module)
  string(MAKE_C_IDENTIFIER "${package}/${module}" target)
  cython_transpile("${source_root}/${kernel}" LANGUAGE C OUTPUT "${target}.c" OUTPUT_VARIABLE c_file
    CYTHON_ARGS -3 --shared=tokenshard._cython -I "${source_root}"
    -X "${checks},wraparound=False,cdivision=True")
  Python_add_library(${target} MODULE "${c_file}" WITH_SOABI)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${module} LIBRARY_OUTPUT_DIRECTORY ${package})
  target_include_directories(${target} PRIVATE "${source_root}/${package}" "${source_root}")
  install(TARGETS ${target} DESTINATION ${package})
endforeach()

# The workflow that `tokenshard run` starts. An editable install uses the checkout's own.
if(NOT SKBUILD_STATE STREQUAL "editable")
  install(FILES Snakefile DESTINATION tokenshard/workflow)
  install(DIRECTORY config envs profiles rules DESTINATION tokenshard/workflow
    PATTERN __pycache__ EXCLUDE)
endif()
