#pragma once

// The conventions by which GGUF files are named.

#include <string>
#include <string_view>

namespace strata::detail {

/// A parsed shard file name of the form STEM-00002-of-00003.gguf. Any other name counts as shard 1 of 1, and
/// goes whole into `stem`.
struct shard_name {
  std::string stem;
  int number = 1;
  int count = 1;
  std::string extension;  ///< Empty if the name has no shard numbers.

  explicit shard_name(std::string_view name);

  /// Returns the file name of the same model's shard number `other`, counted from 1.
  std::string sibling(int other) const;
};

enum class gguf_role {
  none,  ///< Not a GGUF, or one that no engine loads: an importance matrix, a hidden file.
  model,
  draft_layer,
  projector,  ///< A model's vision tower, which llama.cpp calls its multimodal projector, or mmproj.
};

/// Guesses from a file's name, without its folder, what the file holds. Ignores letter case.
gguf_role role_of(std::string_view file_name);

/// Whether `name` is a single path component that cannot escape its folder on any operating system.
bool is_plain_file_name(std::string_view name);

}  // namespace strata::detail
