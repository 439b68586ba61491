#pragma once

// Every picture is the same run of pad tokens in a prompt. So inside the engine each of those tokens is
// replaced by a "picture key": a negative id that holds 29 bits of a hash of the picture and the tower, and
// says whether the token starts a picture or one of its rows. The prefix cache and session files then tell
// pictures apart by comparing tokens, and a token's RoPE positions follow from the tokens before it.

#include <span>
#include <vector>

#include "strata/core/image.hpp"
#include "strata/model/description.hpp"

namespace strata::detail {

constexpr bool is_picture_key(token_id token) { return token < 0; }

/// Returns `prompt` with picture keys in place of the pad tokens of `images`. Throws `usage_error` if the
/// model has no tower, if a picture is too large for it, or unless the pictures lie in order on runs of pad
/// tokens.
std::vector<token_id> with_picture_keys(const model_description& model, std::span<const token_id> prompt,
                                        std::span<const prompt_image> images);

}  // namespace strata::detail
