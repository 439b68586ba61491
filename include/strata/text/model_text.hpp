#pragma once

#include <filesystem>

#include "strata/text/chat_template.hpp"

namespace strata {

namespace detail {
class model_file;
}

/// Loads a model's tokenizer and chat template from its GGUF, without loading any weights.
class model_text {
 public:
  /// `model` is a GGUF file, any one of its shards, or a folder of shards. Throws `error` if it has no usable
  /// tokenizer.
  explicit model_text(const std::filesystem::path& model);

  const tokenizer& vocabulary() const { return vocabulary_; }
  /// Parses the model's chat template on every call, so keep the result. Throws `error` if there is none.
  chat_template chat() const;

 private:
  std::shared_ptr<const detail::model_file> file_;
  tokenizer vocabulary_;
};

}  // namespace strata
