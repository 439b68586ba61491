strata_suite(os strata_os)
