# strata_host_engines has the CPU's engines. A program links one library on top of it that defines open_engine:
# strata::cpu, or strata::cuda, strata::hip or strata::sycl in such a build. strata::strata is the chosen one.
add_library(strata_host_engines STATIC ${CMAKE_CURRENT_LIST_DIR}/host.cpp)
target_link_libraries(strata_host_engines PUBLIC strata_engine strata_cpu strata_text)
# A program's own routing policy is compiled in that program, so it needs the library's floating-point rules.
target_compile_features(strata_host_engines INTERFACE cxx_std_20)
target_compile_options(strata_host_engines INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>)

function(strata_engines name source)
  add_library(${name} STATIC ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${source})
  target_link_libraries(${name} PUBLIC strata_host_engines ${ARGN})
endfunction()

strata_engines(strata_on_cpu cpu_build.cpp)
add_library(strata::cpu ALIAS strata_on_cpu)
if(TARGET strata_gpu)
  strata_engines(strata_on_${STRATA_BACKEND} gpu_build.cpp strata_gpu)
  target_compile_definitions(strata_on_${STRATA_BACKEND} INTERFACE STRATA_WITH_GPU)
  add_library(strata::${STRATA_BACKEND} ALIAS strata_on_${STRATA_BACKEND})
endif()

add_library(strata INTERFACE)
target_link_libraries(strata INTERFACE strata_on_${STRATA_BACKEND})
add_library(strata::strata ALIAS strata)

# Where a routing kernel of a program's own finds the vendor's device.hpp.
set(STRATA_VENDOR_HEADERS ${PROJECT_SOURCE_DIR}/backends/${STRATA_BACKEND} CACHE INTERNAL "")
