# The Radeons to compile for. cards.cpp gets the list, so that it can reject any other GPU.
set(usual_targets gfx1030 gfx1031 gfx1032 gfx1100 gfx1101 gfx1102 gfx1151 gfx1200 gfx1201)
if(NOT WIN32)
  # Not on Windows: gfx906's clock rate is uncertain, so a kernel's wait could trip the driver's watchdog.
  list(PREPEND usual_targets gfx906)
endif()
set(CMAKE_HIP_ARCHITECTURES ${usual_targets} CACHE STRING "HIP targets")
list(TRANSFORM CMAKE_HIP_ARCHITECTURES REPLACE ":.*" "" OUTPUT_VARIABLE hip_targets)
list(JOIN hip_targets " " hip_targets)
set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/cards.cpp PROPERTY COMPILE_DEFINITIONS "STRATA_HIP_TARGETS=\"${hip_targets}\"")
