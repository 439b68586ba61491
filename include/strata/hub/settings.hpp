#pragma once

#include <chrono>
#include <filesystem>
#include <string>

#include "strata/hub/http.hpp"

namespace strata::detail {

/// How to reach the Hugging Face hub, and where to keep what is downloaded from it.
struct hub_settings {
  std::string endpoint;  ///< The hub's base URL, with no trailing slash.
  std::string token;     ///< The access token. Empty if there is none.
  trusted_certificates certificates;
  bool offline = false;
  std::filesystem::path downloads;    ///< The cache that every Hugging Face client shares.
  std::filesystem::path conversions;  ///< Where GGUFs converted from safetensors are kept.
  std::chrono::milliseconds retry_pause{1000};

  /// Reads the same environment variables and saved token as Hugging Face's own client.
  static hub_settings from_environment();
};

}  // namespace strata::detail
