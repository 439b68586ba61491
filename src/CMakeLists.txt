# The library's layers, lowest first. Each links only those above it in this list.
strata_layer(core fmt::fmt)
strata_layer(os strata_core Threads::Threads system_calls)
strata_layer(quant strata_core)
strata_layer(gguf strata_os strata_quant nlohmann_json::nlohmann_json)
strata_layer(text strata_gguf PkgConfig::PCRE2 PkgConfig::UTF8PROC)
strata_layer(chat strata_text xxhash)
strata_layer(conversations strata_os nlohmann_json::nlohmann_json xxhash)
strata_layer(storage strata_os strata_quant xxhash nlohmann_json::nlohmann_json)
strata_layer(model strata_gguf)
strata_layer(experts strata_storage)
strata_layer(generate strata_model strata_experts strata_conversations)
strata_layer(engine strata_generate)

# These run in every decode step, in loops that GCC does not vectorise at -O2.
set_property(SOURCE experts/heat.cpp generate/drafter.cpp PROPERTY COMPILE_OPTIONS -ftree-vectorize)
