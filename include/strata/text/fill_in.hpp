#pragma once

// Fill-in-the-middle prompts, in which a code model generates the text between a prefix and a suffix.

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "strata/text/tokenizer.hpp"

namespace strata::detail {

class vocabulary;

struct fill_in_file {
  std::string_view name, text;
};

struct fill_in_request {
  std::string_view prefix, suffix;
  /// If set, the prompt has the layout of a repository, with these files before the one to fill in.
  std::optional<std::vector<fill_in_file>> other_files{};
};

/// A model's fill-in tokens, and the layout of its fill-in prompts.
class fill_in_format {
 public:
  /// Finds each token by its GGUF key, or else by the spellings that known models use.
  fill_in_format(const metadata& keys, const vocabulary& tokens);
  /// The result lives as long as any copy of `source`.
  static const fill_in_format& of(const tokenizer& source);

  /// The tokens that end a completion, besides the tokenizer's stop tokens: padding, and those that start
  /// another file or repository.
  std::span<const token_id> end_tokens() const { return ends_; }

  /// Builds a prompt. All of the request is tokenized as plain text, so it cannot imitate the layout. Throws
  /// `usage_error` if the model has no fill-in tokens.
  std::vector<token_id> prompt(const fill_in_request& request, const tokenizer& source) const;

 private:
  std::optional<token_id> prefix_, suffix_, middle_, repository_, file_;
  std::vector<token_id> ends_;
};

}  // namespace strata::detail
