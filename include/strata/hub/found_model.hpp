#pragma once

// From what the user typed to a running engine.

#include <string>

#include "strata/any_engine.hpp"
#include "strata/core/log.hpp"
#include "strata/model/description.hpp"
#include "strata/runtime/sampling/default_sampling.hpp"
#include "strata/text/chat_template.hpp"

namespace strata::detail {

/// A model on this machine, checked but not loaded, so that a bad request is refused before the long wait.
struct found_model {
  /// Downloads and converts if it must, and finds a draft layer unless `given` names one.
  found_model(std::string_view spec, engine_options given, log_callback logger);

  const metadata& keys() const { return description.files.front()->keys(); }
  /// The model's template, or the one in `override_file` if that is not empty.
  chat_template chat_format(const tokenizer& vocabulary, const std::string& override_file) const;
  /// What its publisher advises, where the file says; otherwise mild sampling.
  sampling_advice advised_sampling() const;

  /// Lengthens a context that the user has not set to hold `tokens`, as far as the model was trained.
  void make_room_for(std::int64_t tokens);

  /// Loads it, and says what was picked.
  any_engine load() const;

  std::filesystem::path path;
  engine_options options;
  log_callback log;  ///< Never empty.
  model_description description;
};

}  // namespace strata::detail
