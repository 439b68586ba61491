# A project of its own: it finds an installed Strata or, given STRATA_GIT, fetches and builds one.
cmake_minimum_required(VERSION 3.25)
project(strata-examples LANGUAGES CXX)

if(STRATA_GIT)
  include(FetchContent)
  FetchContent_Declare(strata GIT_REPOSITORY ${STRATA_GIT} GIT_TAG ${STRATA_GIT_TAG})
  FetchContent_MakeAvailable(strata)
elseif(NOT TARGET strata::strata)
  find_package(strata 0.1 REQUIRED)
endif()

foreach(example generate own_routing own_storage)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE strata::strata)
endforeach()
strata_routing_kernel(own_routing light_misses.hpp light_misses)
