# Settings for every Windows program: UTF-8, long paths, no power throttling, and an 8 MiB stack, which our limits on
# recursion depth assume.
block()
  set(folder ${PROJECT_SOURCE_DIR}/apps/windows)
  enable_language(RC)
  add_library(strata_program OBJECT
    ${folder}/console.cpp ${folder}/full_speed.cpp ${folder}/manifest.rc ${folder}/mingw_paths.cpp ${folder}/mingw_fma.cpp)
  set_property(SOURCE ${folder}/manifest.rc PROPERTY OBJECT_DEPENDS ${folder}/strata.manifest)
  target_include_directories(strata_program PRIVATE ${folder})

  set(widening _ZNKSt7codecvtIwciE5do_inERiPKcS3_RS3_PwS5_RS5_)
  set_property(SOURCE ${folder}/mingw_paths.cpp PROPERTY COMPILE_DEFINITIONS "STRATA_WIDENING_SYMBOL=\"${widening}\"")
  target_link_options(strata_program INTERFACE LINKER:--stack,8388608 LINKER:--wrap=${widening})

  strata_targets_under(${PROJECT_SOURCE_DIR} EXECUTABLE programs)
  foreach(program ${programs})
    target_link_libraries(${program} PRIVATE strata_program)
  endforeach()
endblock()
