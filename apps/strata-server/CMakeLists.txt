# All but main, so that tests can build a server of their own.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_library(strata_server STATIC ${sources})
target_include_directories(strata_server PUBLIC .)
target_link_libraries(strata_server PUBLIC strata_common strata::serve PRIVATE Boost::headers)
# Nothing here is hot, and Asio compiles twice as fast this way.
target_compile_options(strata_server PRIVATE -O1)

# The short private names in its table would shadow other files' variables.
set_source_files_properties(settings.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(WIN32)
  target_link_libraries(strata_server PRIVATE ws2_32 mswsock)
endif()

include(web/web.cmake)

add_executable(strata-server main.cpp)
target_link_libraries(strata-server PRIVATE strata_server)

# The thread sanitizer does not model Asio's fences, and GCC refuses to build them with it.
if(STRATA_SANITIZE MATCHES thread)
  target_compile_definitions(strata_server PRIVATE BOOST_ASIO_DISABLE_FENCED_BLOCK)
endif()
