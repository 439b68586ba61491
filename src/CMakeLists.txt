# The library's layers, lowest first. Each links only those above it in this list.
strata_layer(core fmt::fmt)
strata_layer(os strata_core Threads::Threads)
strata_layer(quant strata_core)
strata_layer(gguf strata_os strata_quant nlohmann_json::nlohmann_json)
strata_layer(text strata_gguf PkgConfig::PCRE2 PkgConfig::UTF8PROC)
