strata_layer(cpu strata_quant strata_os)
target_include_directories(strata_cpu PUBLIC .)
target_compile_options(strata_cpu PRIVATE $<$<CXX_COMPILER_ID:GNU>:-ftree-vectorize>)

# Only these units may use instructions beyond the baseline. cpu/kernels/choice.cpp checks for the same features.
set(avx2_flags -mavx2 -mfma -mf16c)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprfchw)
set_property(SOURCE cpu/kernels/avx.cpp PROPERTY COMPILE_OPTIONS -mavx)
set_property(SOURCE cpu/kernels/avx2.cpp PROPERTY COMPILE_OPTIONS ${avx2_flags})
set_property(SOURCE cpu/kernels/avx2_vnni.cpp PROPERTY COMPILE_OPTIONS ${avx2_flags} -mavxvnni)
set_property(SOURCE cpu/kernels/avx512.cpp PROPERTY COMPILE_OPTIONS ${avx512_flags})
set_property(SOURCE cpu/kernels/avx512_vnni.cpp PROPERTY COMPILE_OPTIONS ${avx512_flags} -mavx512vnni)
set_property(SOURCE cpu/kernels/avx512_vbmi.cpp PROPERTY COMPILE_OPTIONS ${avx512_flags} -mavx512vnni -mavx512vbmi)

include(gpu/sources.cmake)
include(engines/sources.cmake)
include(selftest/sources.cmake)
