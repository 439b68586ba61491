strata_suite(runtime strata_runtime strata_cpu)
