# STRATA_QUICK_BUILD: little is optimised but the CPU's kernels, and the commonest headers are read only once.
block()
  strata_targets_under(${PROJECT_SOURCE_DIR} "EXECUTABLE|STATIC_LIBRARY|OBJECT_LIBRARY" targets)
  foreach(target ${targets})
    # Unoptimised, a large unit has so many sections that MinGW takes longer to link it than to compile it.
    get_target_property(joined ${target} UNITY_BUILD)
    if(joined OR target STREQUAL strata_host_engines)
      target_compile_options(${target} PRIVATE -O1)
      list(REMOVE_ITEM targets ${target})
    else()
      target_compile_options(${target} PRIVATE -O0)
    endif()
  endforeach()

  # Not the JSON library: every unit would then instantiate its parser.
  target_precompile_headers(strata_core PRIVATE
    <algorithm> <cmath> <condition_variable> <deque> <filesystem> <fstream> <functional> <map> <mutex> <optional> <set>
    <span> <thread> <variant> <fmt/core.h>)
  list(FILTER targets INCLUDE REGEX "^(strata|test)")
  list(REMOVE_ITEM targets strata_core strata_program)
  foreach(target ${targets})
    target_precompile_headers(${target} REUSE_FROM strata_core)
  endforeach()

  get_target_property(sources strata_cpu SOURCES)
  list(FILTER sources EXCLUDE REGEX "/avx(2_vnni|512[a-z_]*)?\\.cpp$")
  set_property(TARGET strata_cpu PROPERTY SOURCES ${sources})
  target_compile_definitions(strata_cpu PRIVATE STRATA_ONLY_AVX2)
  set(kernels ${PROJECT_SOURCE_DIR}/backends/cpu/kernels/avx2.cpp)
  set_property(SOURCE ${kernels} TARGET_DIRECTORY strata_cpu APPEND PROPERTY COMPILE_OPTIONS -O2)
  set_property(SOURCE ${kernels} TARGET_DIRECTORY strata_cpu PROPERTY SKIP_PRECOMPILE_HEADERS ON)
endblock()
