# The emulator defines the same functions as a real GPU back end, so no build has both. The sanitizers cannot follow
# its fibres from stack to stack.
if(NOT TARGET strata_gpu AND NOT STRATA_SANITIZE)
  add_subdirectory(emulator)
endif()
