#pragma once

// The fields in which llama.cpp and vLLM constrain an answer. Every API takes them.

#include "strata/serve/field.hpp"
#include "strata/text/reply_rules.hpp"

namespace strata::detail::serve {

/// Sets `rules.pattern` or `rules.answer` from `grammar`, `structured_outputs` or a `guided_` field. Throws
/// `usage_error` if the body has more than one of them.
void read_answer_constraint(reply_rules& rules, const field& body);

}  // namespace strata::detail::serve
