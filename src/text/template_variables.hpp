#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <span>

#include "jinja/value.hpp"
#include "strata/text/chat_template.hpp"

namespace strata::detail {

/// The variables that a chat template is rendered with. Every string is marked with its `author`.
struct template_variables {
  jinja::mapping values;
  /// The work limit for rendering (see `jinja::budget`): ten million steps, plus an amount proportional to
  /// the size of the conversation.
  std::uint64_t steps = 10'000'000;
};

/// A list that has a binary value, which JSON text cannot produce, becomes one string: its binary items are
/// markup from the program, and its other items are text.
template_variables read_variables(const nlohmann::ordered_json& variables);
template_variables read_variables(std::span<const chat_message> messages, const chat_options& options);

}  // namespace strata::detail
