# strata_serve is an engine behind a queue, and the request defaults, which both programs use. It names no back end, so
# tests can link it with any.
set(basics service.cpp field.cpp request_defaults.cpp thinking.cpp)
list(TRANSFORM basics PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
add_library(strata_serve STATIC ${basics})
target_link_libraries(strata_serve PUBLIC strata_engine strata_chat)

# strata::serve is everything else: the model pool, the APIs and `chat_server`, on the chosen back end.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM sources ${basics})
add_library(strata_serve_api STATIC ${sources})
add_library(strata::serve ALIAS strata_serve_api)
target_include_directories(strata_serve_api PRIVATE . ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(strata_serve_api PUBLIC strata_serve strata_hub strata PRIVATE $<BUILD_INTERFACE:Boost::headers>)
# Nothing here is hot, and the JSON library compiles twice as fast this way.
target_compile_options(strata_serve_api PRIVATE -O1)

set_source_files_properties(version.cpp PROPERTIES COMPILE_DEFINITIONS STRATA_VERSION="${PROJECT_VERSION}")

# The parts of the OpenAPI document, as string literals.
block()
  file(GLOB parts CONFIGURE_DEPENDS openapi.json */openapi.json)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${parts})
  foreach(part ${parts})
    file(READ ${part} text)
    string(APPEND literals "R\"json(${text})json\",\n")
  endforeach()
  file(CONFIGURE OUTPUT openapi_parts.inc CONTENT "@literals@" @ONLY)
endblock()
