#pragma once

// Prints the commands' results, which go to stdout.

#include <functional>
#include <nlohmann/json.hpp>
#include <string_view>

#include "strata/generation.hpp"

namespace strata::app {

using json = nlohmann::ordered_json;

/// Spells out the control characters in UTF-8 text as JSON does, so that a terminal shows them and does not
/// obey them. Tabs and line feeds stay, and carriage returns are dropped.
std::string escape_controls(std::string_view text);

/// Both throw if stdout cannot be written, as on a full disk. On a terminal they escape control characters.
void print(std::string_view text);
void print_json(const json& result);

/// While one exists, `print` and `print_json` write to `sink` instead of stdout.
class diverted_output {
 public:
  explicit diverted_output(std::function<void(std::string_view)> sink);
  diverted_output(const diverted_output&) = delete;
  diverted_output& operator=(const diverted_output&) = delete;
  ~diverted_output();
};

json json_of(const generation_timings& timings);
json json_of(const engine_counters& counters);

/// An unset value becomes JSON's null.
template <class T>
json or_null(const std::optional<T>& value) {
  return value ? json(*value) : json();
}

}  // namespace strata::app
