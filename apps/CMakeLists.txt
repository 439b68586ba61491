# What the two programs share: flags, the terminal and exit statuses.
strata_layer(common strata_hub strata_serve strata::strata)
target_include_directories(strata_common PUBLIC .)

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS strata-cli/*.cpp)
strata_keep_this_system(cli_sources ${CMAKE_CURRENT_SOURCE_DIR})
add_executable(strata-cli ${cli_sources})
target_link_libraries(strata-cli PRIVATE strata_bench strata_doctor strata_common strata_chat strata_selftest CLI11::CLI11
  line_editor)
# The system's headers define macros, which must not reach the other files.
set_source_files_properties(strata-cli/posix/keyboard.cpp strata-cli/posix/terminal.cpp strata-cli/windows/terminal.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_source_files_properties(strata-cli/main.cpp PROPERTIES COMPILE_DEFINITIONS STRATA_VERSION="${PROJECT_VERSION}")
get_property(kernels GLOBAL PROPERTY strata_kernels)
string(JOIN ", " build ${PROJECT_VERSION} ${CMAKE_SYSTEM_NAME} "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}" ${kernels})
set_property(SOURCE strata-cli/selftest.cpp PROPERTY COMPILE_DEFINITIONS
  "STRATA_BUILD=\"${build}\"" $<$<TARGET_EXISTS:strata_gpu>:STRATA_HAS_GPU>)
# No code here is speed-critical, and the JSON and flag libraries compile twice as fast at -O1.
target_compile_options(strata-cli PRIVATE -O1)

file(GLOB other_programs CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(program ${other_programs})
  cmake_path(GET program PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
