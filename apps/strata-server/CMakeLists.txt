find_package(Boost 1.81 REQUIRED CONFIG)

# All but main, so that tests can build a server of their own.
file(GLOB sources CONFIGURE_DEPENDS *.cpp api/*.cpp mcp/*.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_library(strata_server STATIC ${sources})
target_include_directories(strata_server PUBLIC .)
target_link_libraries(strata_server PUBLIC strata_common strata_chat PRIVATE Boost::headers CLI11::CLI11)
# Nothing here is hot, and JSON and Asio compile twice as fast this way.
target_compile_options(strata_server PRIVATE -O1)

include(web/web.cmake OPTIONAL)
