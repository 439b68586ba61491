find_package(doctest REQUIRED)

set(STRATA_EXTRA_TEST_DATA "" CACHE PATH
    "A folder with test data that is not ours to ship (see docs/testing.md); its tests skip without it")

add_library(strata_test_support STATIC support/main.cpp support/files.cpp)
target_include_directories(strata_test_support PUBLIC .)
target_link_libraries(strata_test_support PUBLIC doctest::doctest strata_core)
target_compile_definitions(strata_test_support PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
set_source_files_properties(support/files.cpp PROPERTIES COMPILE_DEFINITIONS
  "STRATA_TEST_DATA=\"${CMAKE_CURRENT_SOURCE_DIR}/data\";STRATA_EXTRA_TEST_DATA=\"${STRATA_EXTRA_TEST_DATA}\"")

# A suite is a folder of sources, and a suite.cmake that names what it links.
file(GLOB suites CONFIGURE_DEPENDS */suite.cmake)
foreach(suite ${suites})
  include(${suite})
endforeach()
