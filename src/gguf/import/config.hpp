#pragma once

// Reads a checkpoint's config.json, and translates it into GGUF keys.

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

#include "strata/gguf/json_node.hpp"
#include "strata/gguf/writer.hpp"

namespace strata::detail {

/// How one importable architecture differs from the others.
struct checkpoint_family {
  std::string_view model_type;    ///< In config.json.
  std::string_view architecture;  ///< In the GGUF.
  /// The GGUF permutes the rows of Q and K so that the two dimensions that RoPE rotates together are
  /// adjacent.
  bool interleaves_rope = false;
  bool norms_heads = false;
  bool has_multipliers = false;

  // The checkpoint's names for the MoE tensors within a layer. All are empty for a dense model.
  std::string_view router;
  std::string_view joined_gate_up;
  std::string_view joined_down;
};

/// A validated config.json. The constructor throws if the model cannot be imported.
struct checkpoint_config {
  explicit checkpoint_config(const std::filesystem::path& folder);

  bool routed() const { return !family.router.empty(); }
  /// Adds to `outline` all the GGUF keys that have the architecture's prefix.
  void describe(gguf_outline& outline) const;

  json_node json;
  checkpoint_family family;
  std::int64_t vocabulary = 0;
  std::int64_t layers = 0;
  std::int64_t width = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_size = 0;
  std::int64_t hidden = 0;  ///< Of the feed-forward, or of one expert.
  std::int64_t experts = 0;
  double rope_base = 0;
  std::vector<float> rope_divisors;  ///< One for each frequency, or none.
};

}  // namespace strata::detail
