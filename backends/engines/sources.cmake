# strata_host_engines has the CPU's engines. A program links one library on top of it that defines
# open_engine; strata::strata is that of the chosen back end.
add_library(strata_host_engines STATIC ${CMAKE_CURRENT_LIST_DIR}/host.cpp)
target_link_libraries(strata_host_engines PUBLIC strata_engine strata_cpu)

function(strata_engines name source)
  add_library(${name} STATIC ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${source})
  target_link_libraries(${name} PUBLIC strata_host_engines ${ARGN})
endfunction()

if(TARGET strata_gpu)
  strata_engines(strata gpu_build.cpp strata_gpu)
else()
  strata_engines(strata cpu_build.cpp)
endif()
target_link_libraries(strata PUBLIC strata_text)
add_library(strata::strata ALIAS strata)
