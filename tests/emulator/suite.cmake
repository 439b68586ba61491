# The sanitizers cannot follow the emulator's fibres from stack to stack.
if(NOT STRATA_SANITIZE)
  add_subdirectory(emulator)
endif()
