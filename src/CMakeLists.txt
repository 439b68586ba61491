# The library's layers, lowest first. Each links only those before it in this list.
strata_layer(core fmt::fmt xxhash)
strata_layer(os strata_core Threads::Threads system_calls)
strata_layer(quant strata_core)
strata_layer(routing strata_core)
strata_layer(gguf strata_os strata_quant nlohmann_json::nlohmann_json)
strata_layer(text strata_gguf PkgConfig::PCRE2 PkgConfig::UTF8PROC)
strata_layer(storage strata_os strata_quant strata_routing xxhash nlohmann_json::nlohmann_json)
strata_layer(model strata_gguf strata_storage)
strata_layer(moe strata_storage strata_text)
strata_layer(kv strata_model)
strata_layer(runtime strata_kv strata_moe)
strata_layer(engine strata_runtime)

# These run in every decode step, in loops that GCC does not vectorise at -O2.
set_property(SOURCE moe/expert_usage.cpp runtime/speculative/drafter.cpp PROPERTY COMPILE_OPTIONS -ftree-vectorize)

# The layers above the engine. strata::strata needs none of them, nor their libcurl, OpenSSL, Boost and decoders.
if(STRATA_BUILD_SERVE)
  strata_layer(picture strata_core picture_decoders)
  set_property(SOURCE picture/resize.cpp PROPERTY COMPILE_OPTIONS -ftree-vectorize)
  # stb_image looks up a pixel in its palette, on the stack, without checking that the file has filled that entry.
  set_property(SOURCE picture/formats/bmp.cpp PROPERTY COMPILE_OPTIONS -ftrivial-auto-var-init=zero)
  strata_layer(chat strata_text strata_picture xxhash)
  strata_layer(hub strata_engine strata_picture CURL::libcurl system_crypto)
  # It calls `open_engine`, which a back end defines. A program that only downloads needs no back end.
  set_property(SOURCE hub/found_model.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
  add_subdirectory(serve)
endif()
