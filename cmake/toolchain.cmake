# Language level, warnings and the floating-point rules that every target shares.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

find_program(STRATA_CCACHE ccache)
if(STRATA_CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${STRATA_CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${STRATA_CCACHE})
endif()

# An expert must give the same bits on every processor, so no compiler may fuse a multiply and an add.
set(strata_cxx_flags -ffp-contract=off -fno-math-errno -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(STRATA_WERROR)
  list(APPEND strata_cxx_flags -Werror)
endif()
if(STRATA_SANITIZE)
  list(APPEND strata_cxx_flags -fsanitize=${STRATA_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${STRATA_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${strata_cxx_flags}>")
