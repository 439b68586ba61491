#include "strata/text/model_text.hpp"

#include "strata/gguf/model_file.hpp"

namespace strata {

model_text::model_text(const std::filesystem::path& model)
    : file_(std::make_shared<detail::model_file>(detail::model_file::open(model))),
      vocabulary_(file_->keys()) {}

chat_template model_text::chat() const { return chat_template::from_metadata(file_->keys(), vocabulary_); }

}  // namespace strata
