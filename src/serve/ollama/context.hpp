#pragma once

// The `context` of /api/generate: a list of integers that stands for the conversation so far. It is the
// conversation's tokens, except that two negative numbers replace each picture's. They name the picture in
// the server's cache of decoded pictures.

#include "codec/job_builder.hpp"

namespace strata::detail::serve::ollama {

/// The `context` of a prompt. The reply's tokens may be appended to it.
std::vector<token_id> context_of(const generation_request& wanted);

/// Plans a reply to `asked` as the next turn after `context`, which may be absent or empty. Throws
/// `usage_error` if it names a picture that the cache does not hold for this client.
reply_plan plan_after(const field& context, parsed_request asked, const job_builder& builder,
                      const field& common);

}  // namespace strata::detail::serve::ollama
