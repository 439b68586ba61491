strata_layer(cpu strata_quant strata_os)
target_include_directories(strata_cpu PUBLIC .)

include(gpu/sources.cmake OPTIONAL)
