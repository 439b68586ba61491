strata_suite(switching strata_common)
