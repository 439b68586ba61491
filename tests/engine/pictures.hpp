#pragma once

// The tiny vision towers in tests/data/vision, with their pictures and transformers' results.

#include "engine/goldens.hpp"

namespace strata::test {

struct golden_picture {
  std::shared_ptr<const image> picture;
  std::vector<float> embeddings;  ///< From transformers' tower.
};

/// A golden whose tokens have each picture's run of pad tokens.
struct vision_golden : golden {
  std::filesystem::path tower;
  std::vector<prompt_image> images;
  std::vector<golden_picture> pictures;  ///< Those of the prompt in order, and then one more.

  /// Returns `test_options` with the tower.
  engine_options options() const;
  logit_rows logits_on(any_engine& engine, logits_path path) const;
};

const std::vector<vision_golden>& vision_goldens();

}  // namespace strata::test
