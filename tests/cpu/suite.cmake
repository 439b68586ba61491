strata_suite(cpu strata_cpu strata_gguf)
