# CMake has no SYCL language, so Intel's icpx compiles each SYCL unit by a command of our own. The host's compiler
# builds the rest, and links.
if(WIN32)
  message(FATAL_ERROR "The SYCL back end is for Linux; on Windows, build the preset windows-cpu")
endif()
find_program(STRATA_ICPX icpx DOC "Intel's SYCL compiler"
  PATHS ${PROJECT_SOURCE_DIR}/build/oneapi/bin /opt/intel/oneapi/compiler/latest/bin)
if(NOT STRATA_ICPX)
  message(FATAL_ERROR "icpx is missing; run scripts/install-dependencies --sycl, or name it in STRATA_ICPX")
endif()

# strata_detail_sycl_unit(TARGET SOURCE) compiles SOURCE into TARGET, with its headers and definitions. Like one of
# nvcc's, the object holds its own kernels: as SPIR-V, which the driver compiles when each is first launched.
function(strata_detail_sycl_unit target source)
  # An expert must give the CPU's bits. By default icpx reorders and fuses float operations, and a GPU approximates
  # division and square roots.
  set(both -fsycl -O2 -fPIC -no-intel-lib -fp-model=precise -ffp-contract=off -Wno-overriding-option
    -foffload-fp32-prec-div -foffload-fp32-prec-sqrt -fsycl-device-code-split=per_kernel
    -fno-sycl-instrument-device-code)
  set(flags -x c++ -std=c++20 -DNDEBUG -fno-math-errno -fno-strict-aliasing -fno-sycl-id-queries-fit-in-int
    -Wall -Wno-missing-braces -Wno-pass-failed)
  # From release 18 Clang puts a template's concept into its symbol, and GCC before 14, in the caller, does not.
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 14)
    list(APPEND flags -fclang-abi-compat=17)
  endif()
  if(STRATA_WERROR)
    list(APPEND flags -Werror)
  endif()
  # With -I, our sycl/device.hpp would hide the compiler's <sycl/device.hpp>.
  set(folders $<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>)
  list(APPEND flags -iquote${STRATA_VENDOR_HEADERS} "-iquote$<JOIN:${folders},$<SEMICOLON>-iquote>"
    "-idirafter$<JOIN:${folders},$<SEMICOLON>-idirafter>"
    "-D$<JOIN:$<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS>,$<SEMICOLON>-D>")

  cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} OUTPUT_VARIABLE name)
  string(MAKE_C_IDENTIFIER ${name} stem)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${stem}.o)
  add_custom_command(OUTPUT ${object} DEPENDS ${source} DEPFILE ${object}.d
    COMMAND ${STRATA_ICPX} ${both} ${flags} -MD -MF ${object}.d -MT ${object} -c ${source} -o ${stem}.host.o
    COMMAND ${STRATA_ICPX} ${both} -fsycl-link -Xspirv-translator --spirv-ext=+SPV_KHR_integer_dot_product
            ${stem}.host.o -o ${stem}.device.o
    COMMAND ${CMAKE_LINKER} --relocatable ${stem}.host.o ${stem}.device.o -o ${object}
    BYPRODUCTS ${stem}.host.o ${stem}.device.o COMMENT "Building SYCL unit ${name}" COMMAND_EXPAND_LISTS VERBATIM)
  set_source_files_properties(${source} PROPERTIES HEADER_FILE_ONLY ON)
  target_sources(${target} PRIVATE ${object})
endfunction()
