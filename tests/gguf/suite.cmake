strata_suite(gguf strata_gguf)
