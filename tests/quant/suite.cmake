strata_suite(quant strata_gguf)
