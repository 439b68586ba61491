strata_suite(hub strata_hub strata::strata)
