# Language level, warnings and the floating-point rules that every target shares.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

if(CMAKE_CXX_COMPILER_ID STREQUAL MSVC)
  message(FATAL_ERROR "cl cannot compile the CPU's vector kernels; use the preset windows-cpu, which takes clang-cl")
endif()

find_program(STRATA_CCACHE ccache)
if(STRATA_CCACHE)
  foreach(language C CXX CUDA HIP)
    set(CMAKE_${language}_COMPILER_LAUNCHER ${STRATA_CCACHE})
  endforeach()
endif()

# An expert must give the same bits on every processor, so no compiler may fuse a multiply and an add.
set(strata_cxx_flags -ffp-contract=off -fno-math-errno)
if(MSVC)
  # To clang-cl, -Wall means every warning that there is.
  list(TRANSFORM strata_cxx_flags PREPEND /clang:)
  list(APPEND strata_cxx_flags /utf-8 /W4)
else()
  set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
  list(APPEND strata_cxx_flags -Wall -Wextra)
endif()
list(APPEND strata_cxx_flags -Wshadow -Wno-missing-field-initializers)

if(WIN32)
  add_compile_definitions(_WIN32_WINNT=0x0A00 WIN32_LEAN_AND_MEAN NOMINMAX _CRT_SECURE_NO_WARNINGS)
endif()
if(MINGW)
  # GCC spills AVX registers to a stack that it has not aligned (its bug 54412).
  list(APPEND strata_cxx_flags -Wa,-muse-unaligned-vector-move,-mbig-obj)
elseif(WIN32)
  # Asking the processor for its features calls a library that Microsoft's linker does not know of.
  if(MSVC)
    set(to_clang /clang:)
  endif()
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} ${to_clang}--rtlib=compiler-rt ${to_clang}-print-libgcc-file-name
    OUTPUT_VARIABLE clang_builtins OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  file(TO_CMAKE_PATH "${clang_builtins}" clang_builtins)
  link_libraries("${clang_builtins}")
endif()

if(STRATA_WERROR)
  list(APPEND strata_cxx_flags -Werror)
endif()
if(STRATA_SANITIZE)
  list(APPEND strata_cxx_flags -fsanitize=${STRATA_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${STRATA_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${strata_cxx_flags}>")
