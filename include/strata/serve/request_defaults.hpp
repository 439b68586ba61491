#pragma once

// The values that a request gets for the settings that it leaves out. Flags, the config file and POST
// /settings all change them.

#include <memory>
#include <span>
#include <string_view>

#include "strata/serve/field.hpp"

namespace strata::detail::serve {

/// The levels of reasoning effort in OpenAI's and Anthropic's APIs.
inline constexpr std::string_view effort_names = "none|minimal|low|medium|high|xhigh|max";

/// Describes one request default, for a program's flags and help.
struct default_setting {
  std::string_view name;    ///< The key in JSON. The flag has '-' in place of '_'.
  std::string_view values;  ///< A placeholder for the value, or its choices separated by '|'.
  std::string_view help;
};

/// temperature, top_p, top_k, min_p, the penalties, typical_p, the settings of XTC and DRY, seed, max_tokens,
/// reasoning_effort, reasoning_budget_tokens, reasoning_loop_recovery, effort_position, anthropic_thinking,
/// fit_max_tokens and repeat_stop_tokens.
std::span<const default_setting> default_settings();

/// The current request defaults. Copies are cheap, and independent of each other.
class request_defaults {
 public:
  request_defaults();

  /// Whether `name` is one of `default_settings`, another spelling of one (`repeat_penalty`), or "sampling".
  static bool knows(std::string_view name);

  /// The key in `values` for any spelling of a setting's name. Empty if there is no such setting.
  static std::string_view key_of(std::string_view name);

  /// The field of a request's body that gives the setting `name`, under any of its spellings.
  static field given_in(const field& body, std::string_view name);

  /// Sets one default from a flag's value, in which a count may be written as "32k". If that is invalid, it
  /// changes nothing and throws a `usage_error` that names the setting.
  void set(std::string_view name, std::string_view text);
  /// Sets defaults from a JSON object, which may have more of them nested under "sampling". Null restores a
  /// setting's initial value. Throws as `set` does, and also for an unknown name.
  void update(const json& changes);

  /// An object with a member for each of `default_settings`. A member is null if the model or the API
  /// decides.
  const json& values() const { return *values_; }

  /// A copy in which the settings that a request's body gives replace the defaults.
  request_defaults overridden_by(const field& body) const;
  field operator[](std::string_view name) const { return field(*values_)[name]; }

 private:
  std::shared_ptr<const json> values_;
};

}  // namespace strata::detail::serve
