# The targets of dependencies.cmake, for a cross build: compiled from the source packages that
# scripts/prepare-mingw unpacks, or made of the host's own headers.
enable_language(C)

block()
  set(sources ${PROJECT_SOURCE_DIR}/build/mingw-sources)
  set(headers ${PROJECT_BINARY_DIR}/library-headers)
  if(NOT EXISTS ${sources})
    message(FATAL_ERROR "${sources} is missing; run scripts/prepare-mingw")
  endif()

  # All of /usr/include would hide MinGW's C library.
  file(MAKE_DIRECTORY ${headers})
  foreach(folder boost CLI doctest nlohmann stb)
    file(CREATE_LINK /usr/include/${folder} ${headers}/${folder} SYMBOLIC)
  endforeach()
  foreach(target Boost::headers CLI11::CLI11 doctest::doctest nlohmann_json::nlohmann_json)
    add_library(${target} INTERFACE IMPORTED)
    target_include_directories(${target} INTERFACE ${headers})
    string(REGEX REPLACE "::.*" "" package ${target})
    file(WRITE ${CMAKE_FIND_PACKAGE_REDIRECTS_DIR}/${package}Config.cmake "")
    file(WRITE ${CMAKE_FIND_PACKAGE_REDIRECTS_DIR}/${package}ConfigVersion.cmake "set(PACKAGE_VERSION_COMPATIBLE TRUE)")
  endforeach()

  function(library_from_source name alias public_headers)
    add_library(${name} STATIC ${ARGN})
    add_library(${alias} ALIAS ${name})
    target_include_directories(${name} SYSTEM PUBLIC ${public_headers})
    target_compile_options(${name} PRIVATE -w)
  endfunction()

  library_from_source(fmt fmt::fmt ${sources}/fmtlib/include ${sources}/fmtlib/src/format.cc)
  library_from_source(xxhash xxHash::xxhash ${sources}/xxhash ${sources}/xxhash/xxhash.c)
  library_from_source(utf8proc PkgConfig::UTF8PROC ${sources}/utf8proc ${sources}/utf8proc/utf8proc.c)
  target_compile_definitions(utf8proc PUBLIC UTF8PROC_STATIC)

  # As PCRE2's NON-AUTOTOOLS-BUILD describes.
  set(from ${sources}/pcre2/src)
  set(made ${PROJECT_BINARY_DIR}/pcre2)
  configure_file(${from}/pcre2.h.generic ${headers}/pcre2.h COPYONLY)
  configure_file(${from}/config.h.generic ${made}/config.h COPYONLY)
  configure_file(${from}/pcre2_chartables.c.dist ${made}/chartables.c COPYONLY)
  file(GLOB units ${from}/pcre2_*.c)
  list(FILTER units EXCLUDE REGEX "_(dftables|fuzzsupport|jit_match|jit_misc|jit_test|printint|ucptables)\\.c$")
  library_from_source(pcre2 PkgConfig::PCRE2 ${headers} ${units} ${made}/chartables.c)
  target_include_directories(pcre2 PRIVATE ${made} ${from})
  target_compile_definitions(pcre2 PUBLIC PCRE2_STATIC
    PRIVATE HAVE_CONFIG_H HAVE_MEMMOVE PCRE2_CODE_UNIT_WIDTH=8 SUPPORT_JIT SUPPORT_UNICODE)

  # With lib/config-win32.h, and Windows' own TLS.
  set(from ${sources}/curl)
  file(GLOB_RECURSE units ${from}/lib/*.c)
  library_from_source(curl CURL::libcurl ${from}/include ${units})
  target_include_directories(curl PRIVATE ${from}/lib)
  target_precompile_headers(curl PRIVATE ${from}/lib/curl_setup.h)
  target_compile_definitions(curl PUBLIC CURL_STATICLIB
    PRIVATE BUILDING_LIBCURL HTTP_ONLY USE_IPV6 USE_SCHANNEL USE_WINDOWS_SSPI)
  target_link_libraries(curl PRIVATE bcrypt crypt32 ws2_32)

  include(${CMAKE_CURRENT_LIST_DIR}/mingw_decoders.cmake)
endblock()
