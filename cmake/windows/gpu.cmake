# The library strata_gpu for Windows. nvcc needs Microsoft's compiler there, and CMake's CUDA and HIP languages do
# not know MinGW, so Clang compiles each kernel by a command of our own. scripts/prepare-mingw fetches the SDK.
#
# The kernels are tuned for nvcc, and Clang spills registers in the hottest ones. So a build on Linux takes the GPU
# code from nvcc, and only the host code from Clang.
include(CMakeDependentOption)
cmake_dependent_option(STRATA_NVCC_KERNELS "Take the Windows programs' GPU code from nvcc" ON
  "CMAKE_CROSSCOMPILING;STRATA_BACKEND STREQUAL cuda" OFF)
set(sdk ${PROJECT_SOURCE_DIR}/build/windows-sdk/${STRATA_BACKEND})
if(NOT EXISTS ${sdk})
  message(FATAL_ERROR "${sdk} is missing; run scripts/prepare-mingw ${STRATA_BACKEND}")
endif()
find_program(STRATA_CLANG NAMES clang++-22 clang++ REQUIRED)
execute_process(COMMAND ${STRATA_CLANG} -dumpversion
  OUTPUT_VARIABLE clang_version OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${STRATA_CLANG} -print-resource-dir
  OUTPUT_VARIABLE clang_resources OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
set(strata_kernel_compiler "Clang ${clang_version}")

# The kernels' host code uses the same C++ standard library as the rest, after Clang's own wrapper headers.
set(flags --target=x86_64-w64-windows-gnu -std=c++20 -O3 -DNDEBUG -ffp-contract=off -fno-strict-aliasing
  -Wall -Wno-missing-braces -Wno-pass-failed -nostdinc++ -isystem${clang_resources}/include/cuda_wrappers)
foreach(folder ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES})
  if(folder MATCHES "/c\\+\\+")
    list(APPEND flags -isystem${folder})
  endif()
endforeach()
# Clang 18 and later mangle a template's concept into its symbol name. GCC before 14, which compiles the callers,
# does not, so the two would fail to link.
if(CMAKE_CXX_COMPILER_VERSION VERSION_LESS 14)
  list(APPEND flags -fclang-abi-compat=17)
endif()
if(STRATA_WERROR)
  list(APPEND flags -Werror)
endif()

strata_gpu_library(strata_gpu ${PROJECT_SOURCE_DIR}/backends/${STRATA_BACKEND} ${PROJECT_SOURCE_DIR}/backends/driver)
target_include_directories(strata_gpu SYSTEM PRIVATE ${sdk}/include)
target_compile_definitions(strata_gpu PRIVATE $<$<BOOL:${STRATA_PORTABLE_KERNELS}>:STRATA_PORTABLE_KERNELS>)

if(STRATA_BACKEND STREQUAL cuda)
  # An RTX 40 runs the machine code for an RTX 30. The last architecture also embeds PTX, for future GPUs.
  set(CMAKE_CUDA_ARCHITECTURES 75-real 86-real 90-real 120 CACHE STRING "CUDA architectures")
  list(APPEND flags -x cuda --cuda-path=${sdk} -Wno-unknown-cuda-version -I${CMAKE_CURRENT_LIST_DIR}/cuda_shim)
  set(nvcc ${CMAKE_CXX_COMPILER_LAUNCHER} ${sdk}/bin/nvcc -std=c++20 -O3 -DNDEBUG ${strata_nvcc_flags} --compress-mode=size
    -I${PROJECT_SOURCE_DIR}/backends/cuda)
  foreach(architecture ${CMAKE_CUDA_ARCHITECTURES})
    if(NOT architecture MATCHES "^([0-9]+)(-real)?$")
      message(FATAL_ERROR "${architecture} is not a CUDA architecture for Windows; give numbers, such as 86 or 86-real")
    endif()
    list(APPEND flags --offload-arch=sm_${CMAKE_MATCH_1})
    list(APPEND nvcc --generate-code=arch=compute_${CMAKE_MATCH_1},code=sm_${CMAKE_MATCH_1})
    if(NOT CMAKE_MATCH_2)
      list(APPEND flags --cuda-include-ptx=sm_${CMAKE_MATCH_1})
      list(APPEND nvcc --generate-code=arch=compute_${CMAKE_MATCH_1},code=compute_${CMAKE_MATCH_1})
    endif()
  endforeach()
  if(STRATA_NVCC_KERNELS)
    set_property(GLOBAL PROPERTY strata_nvcc_command ${nvcc})
    set(strata_kernel_compiler nvcc)
    list(APPEND flags -Wno-unused-command-line-argument)
  endif()

  # MinGW cannot link the static CUDA runtime. This DLL is redistributable, and loads even without a driver.
  set(runtime ${sdk}/bin/x86_64/cudart64_13.dll)
  target_link_libraries(strata_gpu PRIVATE ${runtime})
  file(COPY ${runtime} DESTINATION ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  install(FILES ${runtime} TYPE BIN COMPONENT programs)
  install(FILES ${sdk}/License.txt RENAME cudart DESTINATION ${CMAKE_INSTALL_DOCDIR}/licences COMPONENT programs)
else()
  include(${PROJECT_SOURCE_DIR}/backends/hip/targets.cmake)
  list(TRANSFORM CMAKE_HIP_ARCHITECTURES PREPEND --offload-arch= OUTPUT_VARIABLE targets)
  list(APPEND flags -x hip --rocm-path=${sdk} --rocm-device-lib-path=${sdk}/amdgcn/bitcode --hip-version=7.1.0
    ${targets} -Xarch_device -fno-short-wchar --include=hip/prelude.hpp)
  target_compile_definitions(strata_gpu PRIVATE __HIP_PLATFORM_AMD__)

  # The HIP runtime comes with AMD's driver. It is delay-loaded, so that the program also starts without that driver.
  set(runtime ${PROJECT_SOURCE_DIR}/backends/hip/windows)
  add_custom_command(OUTPUT libamdhip64.a DEPENDS ${runtime}/amdhip64.def VERBATIM
    COMMAND ${CMAKE_DLLTOOL} --input-def ${runtime}/amdhip64.def --output-delaylib libamdhip64.a)
  target_sources(strata_gpu PRIVATE libamdhip64.a ${runtime}/missing_driver.cpp)
  target_link_libraries(strata_gpu PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/libamdhip64.a)
  target_link_options(strata_gpu INTERFACE LINKER:--undefined=__pfnDliFailureHook2)
endif()
set_property(GLOBAL PROPERTY strata_clang_command ${STRATA_CLANG} ${flags}
  -I${PROJECT_SOURCE_DIR}/backends/${STRATA_BACKEND} -isystem${sdk}/include)

# strata_detail_clang_kernel(TARGET SOURCE) compiles a .cu file into TARGET, with its headers and definitions.
function(strata_detail_clang_kernel target source)
  get_property(clang GLOBAL PROPERTY strata_clang_command)
  get_property(nvcc GLOBAL PROPERTY strata_nvcc_command)
  cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} OUTPUT_VARIABLE name)
  string(MAKE_C_IDENTIFIER ${name} stem)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${stem}.obj)
  set(headers "-I$<JOIN:$<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>,$<SEMICOLON>-I>")
  set(definitions "-D$<JOIN:$<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS>,$<SEMICOLON>-D>")
  set(inputs ${headers} ${definitions} -MD -MF ${object}.d -MT ${object} ${source})
  set(script ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/adopt_kernels.py)
  if(nvcc)
    set(commands COMMAND ${nvcc} ${headers} ${definitions} -c ${source} -o ${object}.linux.o
                 COMMAND python3 ${script} ${object}.linux.o ${object} ${clang} ${inputs})
  else()
    set(commands COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${clang} ${inputs} -c -o ${object})
  endif()
  add_custom_command(OUTPUT ${object} ${commands} DEPENDS ${source} ${script} DEPFILE ${object}.d
    COMMENT "Building kernel ${name}" COMMAND_EXPAND_LISTS VERBATIM)
  set_source_files_properties(${source} PROPERTIES HEADER_FILE_ONLY ON)
  target_sources(${target} PRIVATE ${object})
endfunction()

get_target_property(kernels strata_gpu SOURCES)
list(FILTER kernels INCLUDE REGEX "\\.cu$")
foreach(kernel ${kernels})
  strata_detail_clang_kernel(strata_gpu ${kernel})
endforeach()
