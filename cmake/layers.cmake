# strata_layer(NAME dependency...) builds every source under the folder NAME as the library strata_NAME.
function(strata_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_library(strata_${name} STATIC ${sources})
  target_include_directories(strata_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(strata_${name} PUBLIC ${ARGN})
endfunction()

# strata_suite(NAME dependency...) builds the sources in the folder NAME as the test program test-NAME.
function(strata_suite name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_executable(test-${name} ${sources})
  target_link_libraries(test-${name} PRIVATE strata_test_support ${ARGN})
  target_compile_options(test-${name} PRIVATE -O1)
  add_test(NAME ${name} COMMAND test-${name})
endfunction()
