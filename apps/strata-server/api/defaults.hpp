#pragma once

// What a request gets where it says nothing. Flags, the config file and POST /settings all change this.

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string_view>

namespace strata::app {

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

  /// From a flag. Throws `usage_error`, naming the setting, and then changes nothing.
  void set(std::string_view name, std::string_view text);
  /// From a JSON object of settings, in which "sampling" may hold more of them. Null unsets one. Throws as
  /// `set` does, also for a name that it does not know.
  void update(const nlohmann::ordered_json& settings);

  /// An object with every one of `default_settings`: null where the model or the API decides.
  const nlohmann::ordered_json& values() const { return *values_; }

 private:
  std::shared_ptr<const nlohmann::ordered_json> values_;
};

}  // namespace strata::app
