find_package(Boost 1.81 REQUIRED CONFIG)

# All but main, so that tests can build a server of their own.
file(GLOB sources CONFIGURE_DEPENDS *.cpp api/*.cpp mcp/*.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_library(strata_server STATIC ${sources})
target_include_directories(strata_server PUBLIC .)
target_link_libraries(strata_server PUBLIC strata_common strata_chat PRIVATE Boost::headers)
# Nothing here is hot, and JSON and Asio compile twice as fast this way.
target_compile_options(strata_server PRIVATE -O1)

set_source_files_properties(command_line.cpp PROPERTIES COMPILE_DEFINITIONS STRATA_VERSION="${PROJECT_VERSION}")
# The short private names in their tables would shadow other files' variables.
set_source_files_properties(settings.cpp api/defaults.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(WIN32)
  target_link_libraries(strata_server PRIVATE ws2_32 mswsock)
endif()

# The parts of the OpenAPI document, as string literals.
block()
  file(GLOB parts CONFIGURE_DEPENDS openapi.json */openapi.json)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${parts})
  foreach(part ${parts})
    file(READ ${part} text)
    string(APPEND literals "R\"json(${text})json\",\n")
  endforeach()
  file(CONFIGURE OUTPUT openapi_parts.inc CONTENT "@literals@" @ONLY)
  target_include_directories(strata_server PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endblock()

include(web/web.cmake)

add_executable(strata-server main.cpp)
target_link_libraries(strata-server PRIVATE strata_server)

# The thread sanitizer does not model Asio's fences, and GCC refuses to build them with it.
if(STRATA_SANITIZE MATCHES thread)
  target_compile_definitions(strata_server PRIVATE BOOST_ASIO_DISABLE_FENCED_BLOCK)
endif()
