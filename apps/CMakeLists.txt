# What the programs share beyond the library: finding, downloading and converting a model.
strata_layer(hub strata_gguf CURL::libcurl OpenSSL::Crypto)
target_include_directories(strata_hub PUBLIC .)
