strata_suite(products strata_cpu strata_gguf)
