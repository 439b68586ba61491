/* A kernel unit's only zero-initialised variables are its __shared__ ones. This gathers them in one range,
   so that the scheduler can poison them. */
SECTIONS {
  .static_shared (NOLOAD) : {
    strata_static_shared_begin = .;
    *.cu.o(.bss .bss.*)
    strata_static_shared_end = .;
  }
} INSERT BEFORE .bss;
