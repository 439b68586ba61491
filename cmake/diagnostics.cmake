# The library's layers above the hub: doctor diagnoses a machine, and bench measures an engine.
foreach(layer doctor bench)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${layer}/*.cpp)
  add_library(strata_${layer} STATIC ${sources})
  target_link_libraries(strata_${layer} PUBLIC strata_hub)
  target_compile_options(strata_${layer} PRIVATE -O1)
endforeach()
