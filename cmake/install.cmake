# The component `programs`, and the component `library`, which find_package(strata) finds.
include(CMakePackageConfigHelpers)

if(STRATA_BUILD_PROGRAMS)
  install(TARGETS strata-cli strata-server COMPONENT programs)
  install(FILES README.md CHANGELOG.md LICENSE NOTICE.md TYPE DOC COMPONENT programs)
  install(DIRECTORY docs TYPE DOC COMPONENT programs)
endif()

# A Windows program takes the library with add_subdirectory or FetchContent.
if(WIN32)
  return()
endif()

# Adds `target`, and each of ours that it links, to the list strata_exports.
function(strata_gather_exports target)
  string(REGEX REPLACE "^\\$<LINK_ONLY:(.*)>$" "\\1" target "${target}")
  if(TARGET ${target} AND NOT target MATCHES "::" AND NOT target IN_LIST strata_exports)
    list(APPEND strata_exports ${target})
    get_target_property(links ${target} INTERFACE_LINK_LIBRARIES)
    foreach(link ${links})
      strata_gather_exports(${link})
    endforeach()
  endif()
  return(PROPAGATE strata_exports)
endfunction()

block()
  set(backend_headers ${CMAKE_INSTALL_INCLUDEDIR}/strata/detail)
  set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/strata)

  strata_gather_exports(strata)
  strata_gather_exports(strata_on_cpu)
  strata_gather_exports(strata_selftest)
  set(core_targets ${strata_exports})
  strata_gather_exports(strata_serve_api)
  set(serve_targets ${strata_exports})
  list(REMOVE_ITEM serve_targets ${core_targets})
  foreach(target ${strata_exports})
    # Only strata::strata, strata::serve, strata::selftest and the back ends' targets are for other projects.
    string(REGEX REPLACE "^strata_" "" name ${target})
    if(name STREQUAL serve_api)
      set(name serve)
    elseif(NOT name MATCHES "^(strata$|selftest$|on_)")
      set(name detail_${name})
    endif()
    string(REGEX REPLACE "^on_" "" name ${name})
    set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
    get_target_property(folders ${target} INTERFACE_INCLUDE_DIRECTORIES)
    if(folders)
      set_target_properties(${target} PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "$<BUILD_INTERFACE:${folders}>")
    endif()
  endforeach()

  # strata::serve has an export set of its own, so that only projects that ask for it need its dependencies.
  foreach(part core serve)
    if(${part}_targets)
      install(TARGETS ${${part}_targets} EXPORT strata-${part}-targets
              ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR}/strata COMPONENT library
              INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} ${backend_headers})
      install(EXPORT strata-${part}-targets NAMESPACE strata:: DESTINATION ${package_folder} COMPONENT library)
    endif()
  endforeach()
  install(DIRECTORY include/strata backends/strata TYPE INCLUDE COMPONENT library)
  set(backend_folders backends/cpu backends/selftest)
  if(TARGET strata_gpu)
    list(APPEND backend_folders backends/gpu backends/${STRATA_BACKEND})
  endif()
  install(DIRECTORY ${backend_folders} DESTINATION ${backend_headers} COMPONENT library
          FILES_MATCHING PATTERN *.hpp PATTERN *.cuh)

  configure_package_config_file(cmake/strata-config.cmake.in strata-config.cmake
                                INSTALL_DESTINATION ${package_folder} PATH_VARS backend_headers)
  write_basic_package_version_file(strata-config-version.cmake COMPATIBILITY AnyNewerVersion)
  install(FILES cmake/kernel_language.cmake cmake/routing_kernel.cmake cmake/sycl_compiler.cmake
                ${PROJECT_BINARY_DIR}/strata-config.cmake ${PROJECT_BINARY_DIR}/strata-config-version.cmake
          DESTINATION ${package_folder} COMPONENT library)
endblock()
