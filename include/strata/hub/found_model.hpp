#pragma once

// Goes from the model name that a user typed to a running engine, in two steps: find it, then load it.

#include <string>

#include "strata/any_engine.hpp"
#include "strata/core/log.hpp"
#include "strata/hub/resolve.hpp"
#include "strata/model/description.hpp"
#include "strata/picture/model_input.hpp"
#include "strata/runtime/sampling/default_sampling.hpp"
#include "strata/text/chat_template.hpp"

namespace strata::detail {

/// A local model whose metadata has been read and checked, but whose weights are not loaded yet. This lets a
/// program reject a bad request before the slow load.
struct found_model {
  /// Downloads and converts the model if necessary. Looks for a draft (MTP) layer and a vision tower, unless
  /// `given` names them; an `mmproj_file` of "none" asks for no tower.
  /// With `fetch::headers` the result may serve only for a plan, and not for `load`.
  found_model(std::string_view spec, engine_options given, log_callback logger, fetch what = fetch::runnable);

  const metadata& keys() const { return description.files.front()->keys(); }
  /// The model's chat template, or the one in `override_file` if that is not empty.
  chat_template chat_format(const tokenizer& vocabulary, const std::string& override_file) const;
  /// The sampling settings that the model's metadata recommends, or moderate defaults if it has none.
  sampling_advice advised_sampling() const;
  /// Nothing if the model cannot see.
  std::optional<picture_input> pictures() const;

  /// Grows the context to hold `tokens`, up to the trained length. Does nothing if the user set
  /// `max_context`.
  void make_room_for(std::int64_t tokens);

  /// Loads the model, and logs the engine's summary of its configuration and any warnings.
  any_engine load() const;

  std::filesystem::path path;
  engine_options options;
  log_callback log;  ///< Never empty.
  model_description description;
};

}  // namespace strata::detail
