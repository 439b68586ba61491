# What a package has beyond the programs and the library, and how CPack wraps it.

if(WIN32)
  set(CPACK_GENERATOR ZIP)
  install(DIRECTORY windows/ DESTINATION . COMPONENT programs)
else()
  set(CPACK_GENERATOR TGZ DEB)
  find_program(STRATA_MD2MAN go-md2man REQUIRED)

  # strata_manual(PROGRAM PAGE SUMMARY) makes a page of docs/ the program's man page.
  function(strata_manual program page summary)
    set(source ${PROJECT_SOURCE_DIR}/docs/${page})
    set(manual ${CMAKE_CURRENT_BINARY_DIR}/${program}.1)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
    file(READ ${source} text)
    # A terminal is too narrow for the tables, so each row becomes an item.
    string(REGEX REPLACE "\n\\|[^\n]*\n\\|[-| ]+\\|\n" "\n" text "${text}")
    string(REGEX REPLACE "\n\\| ([^\n]*[^ |\n])[ |]*" "\n- \\1" text "${text}")
    string(REPLACE " | " "; " text "${text}")
    string(REPLACE "\\|" "|" text "${text}")
    file(WRITE ${manual}.md
         "% ${program} 1 \"\" \"Strata ${PROJECT_VERSION}\"\n\n# NAME\n\n${program} - ${summary}\n\n${text}")
    execute_process(COMMAND ${STRATA_MD2MAN} -in ${manual}.md -out ${manual} COMMAND_ERROR_IS_FATAL ANY)
    install(FILES ${manual} DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 COMPONENT programs)
  endfunction()

  strata_manual(strata-cli command-line.md "run, measure and inspect mixture-of-experts models")
  strata_manual(strata-server server.md "serve a model through the APIs of OpenAI, Anthropic, llama.cpp and Ollama")
  foreach(program strata-cli strata-server)
    install(FILES completion.bash RENAME ${program} COMPONENT programs
            DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
  endforeach()
  install(FILES completion.zsh RENAME _strata DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions
          COMPONENT programs)
  install(PROGRAMS strata-start TYPE BIN COMPONENT programs)

  # A desktop without development tools is unlikely to have fmt and utf8proc, so the package bundles them.
  install(CODE [[
    file(GET_RUNTIME_DEPENDENCIES EXECUTABLES "$<TARGET_FILE:strata-server>" RESOLVED_DEPENDENCIES_VAR needed
         PRE_INCLUDE_REGEXES "^lib(fmt|utf8proc)\\." PRE_EXCLUDE_REGEXES ".")
    file(INSTALL ${needed} DESTINATION "${CMAKE_INSTALL_PREFIX}/lib/strata" FOLLOW_SYMLINK_CHAIN)
  ]] COMPONENT programs)
  set_target_properties(strata-cli strata-server PROPERTIES INSTALL_RPATH $ORIGIN/../lib/strata)
  install(FILES strata-server.service DESTINATION lib/systemd/system COMPONENT programs)
endif()

if(CMAKE_HOST_LINUX)
  set(embedded_packages libjs-marked node-dompurify libjs-highlight.js libjs-chart.js libjs-katex
                        libxxhash-dev libfmt-dev libutf8proc-dev
                        libjpeg-dev libpng-dev zlib1g-dev libwebp-dev libgif-dev libstb-dev)
  if(WIN32)
    list(APPEND embedded_packages libcurl4-openssl-dev libpcre2-dev mingw-w64-common)
  else()
    list(APPEND embedded_packages liburing-dev libedit-dev libncurses-dev libbsd-dev)
  endif()
  foreach(embedded ${embedded_packages})
    file(REAL_PATH /usr/share/doc/${embedded}/copyright notice)
    install(FILES ${notice} RENAME ${embedded} DESTINATION ${CMAKE_INSTALL_DOCDIR}/licences COMPONENT programs)
  endforeach()
endif()

string(TOLOWER ${CMAKE_SYSTEM_NAME} system)
set(CPACK_PACKAGE_FILE_NAME strata-${PROJECT_VERSION}-${system}-${STRATA_BACKEND})
set(CPACK_PACKAGE_VENDOR "The Strata developers")
set(CPACK_PACKAGE_CONTACT ${CPACK_PACKAGE_VENDOR})
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Runs mixture-of-experts models far larger than the graphics card")
set(CPACK_PACKAGE_DESCRIPTION "A command line, an HTTP server with a web app, and a C++20 library.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS
    "libfmt-dev, libpcre2-dev, liburing-dev, libutf8proc-dev, libxxhash-dev, nlohmann-json3-dev, pkg-config, \
libgif-dev, libjpeg-dev, libpng-dev, libwebp-dev")
set(CPACK_OUTPUT_CONFIG_FILE ${PROJECT_BINARY_DIR}/CPackConfig.cmake)
include(CPack)
