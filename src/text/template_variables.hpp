#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <span>

#include "jinja/value.hpp"
#include "strata/text/chat_template.hpp"

namespace strata::detail {

/// A conversation as a template sees it, with every string marked with its author.
struct template_variables {
  jinja::mapping values;
  /// The steps that rendering may take: ten million, and more in proportion to the conversation.
  std::uint64_t steps = 10'000'000;
};

template_variables read_variables(const nlohmann::ordered_json& variables);
template_variables read_variables(std::span<const chat_message> messages, const chat_options& options);

}  // namespace strata::detail
