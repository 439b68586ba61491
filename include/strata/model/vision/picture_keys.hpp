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

/// Says where RoPE places each token of a sequence. Text advances all three axes by one. A picture that
/// starts at p has its token (row, column) at (p, p + row, p + column), and text resumes at p plus its longer
/// side.
class rope_layout {
 public:
  rope_layout() = default;
  /// Finds the pictures in `tokens` by their keys. Any later tokens are taken to be text.
  explicit rope_layout(std::span<const token_id> tokens);

  bool has_pictures() const { return !pictures_.empty(); }
  /// Writes the `rope_history + count` entries that `segment::rope` needs for `count` tokens from position
  /// `first`.
  void list(int first, int count, rope_position* out) const;

 private:
  struct placed_picture {
    int position, tokens, columns;
    int origin;  ///< Its first token's place on all three axes.
  };

  rope_position at(int position) const;

  std::vector<placed_picture> pictures_;
};

}  // namespace strata::detail
