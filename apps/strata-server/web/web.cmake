# Builds the web app into strata_server: the files in page/, and four libraries from the system's packages.
block()
  file(GLOB paths CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/page/*.*)
  list(FILTER paths INCLUDE REGEX "/[a-z-]+\\.(html|css|js|svg)$")
  list(TRANSFORM paths REPLACE ".*/" "" OUTPUT_VARIABLE names)

  # The same files serve every target, so a cross build takes the host's.
  macro(strata_web_library name package usual_path)
    string(TOUPPER STRATA_WEB_${name} setting)
    set(${setting} ${usual_path} CACHE FILEPATH "The browser's build of ${package}")
    if(NOT EXISTS "${${setting}}")
      message(FATAL_ERROR "${${setting}} is missing; install ${package}, or set ${setting} to its file")
    endif()
    list(APPEND names lib/${name}.js)
    list(APPEND paths "${${setting}}")
  endmacro()
  strata_web_library(marked libjs-marked /usr/share/javascript/marked/marked.min.js)
  strata_web_library(purify node-dompurify /usr/share/nodejs/dompurify/dist/purify.min.js)
  strata_web_library(highlight libjs-highlight.js /usr/share/javascript/highlight.js/highlight.min.js)
  strata_web_library(chart libjs-chart.js /usr/share/javascript/chart.js/chart.min.js)

  # The assembler reads the files itself, where a compiler would take seconds over them as arrays.
  foreach(name path IN ZIP_LISTS names paths)
    string(MAKE_C_IDENTIFIER strata_web_${name} symbol)
    list(APPEND directives "${symbol}:\n  .incbin \"${path}\"\n${symbol}_end:")
    list(APPEND symbols "${symbol}[], ${symbol}_end[]")
    list(APPEND entries "      {\"${name}\", {${symbol}, ${symbol}_end}},")
  endforeach()
  list(JOIN directives "\n" directives)
  list(JOIN symbols ",\n    " symbols)
  list(JOIN entries "\n" entries)

  set(embedded ${CMAKE_CURRENT_BINARY_DIR}/web_files.cpp)
  configure_file(${CMAKE_CURRENT_LIST_DIR}/files.cpp.in ${embedded} @ONLY)
  set_source_files_properties(${embedded} PROPERTIES OBJECT_DEPENDS "${paths}")
  target_sources(strata_server PRIVATE ${CMAKE_CURRENT_LIST_DIR}/web.cpp ${embedded})
endblock()

# The chat's tool servers are told who is calling.
set_source_files_properties(mcp/client.cpp PROPERTIES COMPILE_DEFINITIONS STRATA_VERSION="${PROJECT_VERSION}")
