# What `strata-cli doctor` finds and advises, apart from the program so that tests can describe machines to it.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(strata_doctor STATIC ${sources})
target_link_libraries(strata_doctor PUBLIC strata_common strata_cpu)
target_compile_options(strata_doctor PRIVATE -O1)
set_source_files_properties(examine.cpp PROPERTIES COMPILE_DEFINITIONS STRATA_BACKEND="${STRATA_BACKEND}")
target_link_libraries(strata-cli PRIVATE strata_doctor)
