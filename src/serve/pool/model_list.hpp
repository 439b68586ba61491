#pragma once

// Finds the models that a server offers, and describes each from its header.

#include <ctime>

#include "strata/hub/found_model.hpp"
#include "strata/serve/options.hpp"

namespace strata::detail::serve {

/// What a request wants of a model. It decides which model is the default.
enum class model_use { chat, embedding, reranking };

/// A model that the server offers, as it was when the server started.
struct listed_model {
  std::string name;
  std::vector<std::string> aliases;
  std::string spec;           ///< The path or repository by which the server's owner gave it.
  std::string chat_template;  ///< The path of a template that replaces the model's own. May be empty.
  /// Its path and its engine's options. To save memory and file handles, only the first model, which is
  /// opened at once, keeps its description.
  found_model found;

  std::vector<std::filesystem::path> files{};  ///< Its shards, in order.
  std::uint64_t bytes = 0;                     ///< The size of those files.
  std::time_t modified = 0;                    ///< When the first of them was written.
  std::int64_t parameters = 0;
  int context = 0, vocabulary = 0;
  model_use use = model_use::chat;  ///< Not `chat` if its GGUF has a pooling type.
  metadata keys{};                  ///< The GGUF's keys, except for lists such as the vocabulary.

  /// Whether it has a vision tower.
  bool sees() const { return !found.options.mmproj_file.empty(); }

  /// Whether `wanted` is its name, one of its aliases or its spec. A name or an alias may differ in letter
  /// case, and may be followed by ".gguf" or by Ollama's ":latest".
  bool answers_to(std::string_view wanted) const;
};

/// Lists `options.model`, then `options.models`, then the GGUFs under `options.models_folder` by name. It
/// downloads and converts what is missing, and loads no weights. A model in the folder that cannot be read is
/// left out with a warning; any other throws, and so does an empty list.
std::vector<listed_model> list_models(const server_options& options);

}  // namespace strata::detail::serve
