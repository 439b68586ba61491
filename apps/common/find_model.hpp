#pragma once

#include "common/console.hpp"
#include "strata/hub/found_model.hpp"

namespace strata::app {

using detail::found_model;

/// Finds the model that the user named, with progress and warnings on the terminal.
inline found_model find_model(std::string_view spec, engine_options options,
                              detail::fetch what = detail::fetch::runnable) {
  options.progress = progress_bar();
  return {spec, std::move(options), note, what};
}

}  // namespace strata::app
