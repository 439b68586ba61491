#pragma once

#include <filesystem>

#include "strata/text/chat_template.hpp"

namespace strata {

namespace detail {
class model_file;
}

/// What a model's file says about text. It loads no weights.
class model_text {
 public:
  /// Takes a GGUF model: any shard, or a folder of them. Throws `error` if it has no usable tokenizer.
  explicit model_text(const std::filesystem::path& model);

  const tokenizer& vocabulary() const { return vocabulary_; }
  /// Parses the file's template, so keep the result. Throws `error` if it has none.
  chat_template chat() const;

 private:
  std::shared_ptr<const detail::model_file> file_;
  tokenizer vocabulary_;
};

}  // namespace strata
