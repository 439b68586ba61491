#pragma once

// The conventions by which GGUF files are named.

#include <string>
#include <string_view>

namespace strata::detail {

/// A name of the form STEM-00002-of-00003.gguf, taken apart. Any other is shard 1 of 1, with all of it in
/// `stem`.
struct shard_name {
  std::string stem;
  int number = 1;
  int count = 1;
  std::string extension;  ///< Empty if the name has no shard numbers.

  explicit shard_name(std::string_view name);

  /// The name of the same model's shard `other`, counted from 1.
  std::string sibling(int other) const;
};

enum class gguf_role {
  none,  ///< Not a GGUF, or one that no engine loads: a projector, an importance matrix, a hidden file.
  model,
  draft_layer,
};

/// What a file name, without its folder, says that the file holds. Ignores letter case.
gguf_role role_of(std::string_view file_name);

/// Whether `name` is one component of a path, which on no system leads out of its folder.
bool is_plain_file_name(std::string_view name);

}  // namespace strata::detail
