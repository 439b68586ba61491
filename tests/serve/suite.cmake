strata_suite(serve strata::serve)
