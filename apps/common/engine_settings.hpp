#pragma once

#include <span>
#include <string_view>

#include "strata/options.hpp"

namespace strata::app {

/// The flag for one of `engine_options`, which strata-cli and strata-server share.
struct engine_setting {
  std::string_view name;    ///< The flag without its leading dashes.
  std::string_view values;  ///< What it takes: a placeholder, or choices joined by '|'.
  std::string_view help;
  void (*parse)(const engine_setting& self, std::string_view text, engine_options& options);

  /// Throws `usage_error`, naming the flag, if `text` is not a valid value.
  void apply(std::string_view text, engine_options& options) const;
};

std::span<const engine_setting> engine_settings();

}  // namespace strata::app
