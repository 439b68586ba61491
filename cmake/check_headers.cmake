# The target check-headers proves that each header under include/ compiles with nothing included before it.
block()
  set(root ${PROJECT_SOURCE_DIR}/include)
  set(folders ${root}
      $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>
      $<TARGET_PROPERTY:nlohmann_json::nlohmann_json,INTERFACE_INCLUDE_DIRECTORIES>)
  set(empty_unit ${PROJECT_BINARY_DIR}/header-checks/empty.cpp)
  file(CONFIGURE OUTPUT ${empty_unit} CONTENT "")

  file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${root} ${root}/*.hpp)

  # Compiling a source of the library by itself proves it of the header that the source starts with.
  strata_targets_under(${PROJECT_SOURCE_DIR}/src STATIC_LIBRARY layers)
  set(sources "")
  foreach(layer ${layers})
    get_target_property(joined ${layer} UNITY_BUILD)
    get_target_property(own ${layer} SOURCES)
    if(NOT joined)
      list(APPEND sources ${own})
    endif()
  endforeach()
  foreach(source ${sources})
    file(STRINGS ${source} first REGEX "^#" LIMIT_COUNT 1)
    if(first MATCHES "^#include \"(.*)\"$")
      list(REMOVE_ITEM headers ${CMAKE_MATCH_1})
    endif()
  endforeach()

  foreach(header ${headers})
    string(REPLACE / - name ${header})
    set(stamp header-checks/${name}.ok)
    add_custom_command(
      OUTPUT ${stamp}
      COMMAND ${CMAKE_CXX_COMPILER} -std=c++${CMAKE_CXX_STANDARD} ${strata_cxx_flags} "-I$<JOIN:${folders},;-I>"
              -fsyntax-only -MD -MF ${stamp}.d -MT ${stamp} -include ${root}/${header} ${empty_unit}
      COMMAND ${CMAKE_COMMAND} -E touch ${stamp}
      DEPFILE ${stamp}.d
      COMMENT "Checking ${header}"
      COMMAND_EXPAND_LISTS VERBATIM)
    list(APPEND stamps ${stamp})
  endforeach()
  add_custom_target(check-headers DEPENDS ${stamps})
  add_dependencies(check-headers ${layers})
endblock()
