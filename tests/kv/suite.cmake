strata_suite(kv strata_kv)
