#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

#include "strata/gguf/json_node.hpp"
#include "strata/gguf/writer.hpp"

namespace strata::detail {

/// What sets one importable architecture apart from the others.
struct checkpoint_family {
  std::string_view model_type;    ///< In config.json.
  std::string_view architecture;  ///< In the GGUF.
  bool interleaves_rope = false;  ///< The GGUF keeps the two rows that rope turns together side by side.
  bool norms_heads = false;
  bool has_multipliers = false;

  // Names within a layer, all empty for a dense model.
  std::string_view router;
  std::string_view joined_gate_up;
  std::string_view joined_down;
};

/// A config.json that describes a model which can be imported.
struct checkpoint_config {
  explicit checkpoint_config(const std::filesystem::path& folder);

  bool routed() const { return !family.router.empty(); }
  /// Adds every key that starts with the architecture's name.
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
