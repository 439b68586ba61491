#pragma once

// What a request gets where it says nothing. Flags, the config file and POST /settings all change this.

#include <memory>
#include <span>
#include <string_view>

#include "strata/serve/field.hpp"

namespace strata::detail::serve {

/// Those of both APIs.
inline constexpr std::string_view effort_names = "none|minimal|low|medium|high|xhigh|max";

/// One default as a program offers it.
struct default_setting {
  std::string_view name;    ///< Its key in JSON. Its flag has '-' for '_'.
  std::string_view values;  ///< What it takes: a placeholder, or choices joined by '|'.
  std::string_view help;
};

/// temperature, top_p, top_k, min_p, the penalties, seed, max_tokens, reasoning_effort,
/// reasoning_budget_tokens, reasoning_loop_recovery, effort_position, anthropic_thinking, fit_max_tokens and
/// repeat_stop_tokens.
std::span<const default_setting> default_settings();

/// A value: copies are cheap and independent.
class request_defaults {
 public:
  request_defaults();

  /// Whether `name` is one of `default_settings`, another spelling of one (`repeat_penalty`), or "sampling".
  static bool knows(std::string_view name);

  /// The key in `values` that a setting has, however it is spelt. Empty if there is no such setting.
  static std::string_view key_of(std::string_view name);

  /// A setting's place in a request's body, under whichever spelling the body has. `name` is its key.
  static field given_in(const field& body, std::string_view name);

  /// From a flag. Throws `usage_error`, naming the setting, and then changes nothing.
  void set(std::string_view name, std::string_view text);
  /// From a JSON object of settings, in which "sampling" may hold more of them. Null unsets one. Throws as
  /// `set` does, also for a name that it does not know.
  void update(const json& changes);

  /// An object with every one of `default_settings`: null where the model or the API decides.
  const json& values() const { return *values_; }

  /// These, but for the settings that a request's body gives itself.
  request_defaults overridden_by(const field& body) const;
  field operator[](std::string_view name) const { return field(*values_)[name]; }

 private:
  std::shared_ptr<const json> values_;
};

}  // namespace strata::detail::serve
