#pragma once

#include <chrono>
#include <filesystem>
#include <string>

#include "strata/hub/http.hpp"

namespace strata::detail {

struct hub_settings {
  std::string endpoint;  ///< With no slash at the end.
  std::string token;     ///< Empty for none.
  trusted_certificates certificates;
  bool offline = false;
  std::filesystem::path downloads;    ///< The cache that every Hugging Face client shares.
  std::filesystem::path conversions;  ///< Where checkpoints are kept as GGUFs.
  std::chrono::milliseconds retry_pause{1000};

  /// Reads the variables, and the saved token, that Hugging Face's own client reads.
  static hub_settings from_environment();
};

}  // namespace strata::detail
