#pragma once

// What a GGUF says about using its model for embeddings or reranking.

#include "strata/model/description.hpp"

namespace strata::detail {

/// How the final hidden states of a text's tokens become one vector. The values are those of the GGUF key.
enum class pooling_type {
  none,
  mean,
  cls,  ///< The first token's.
  last,
  rank,  ///< The last token's, which a classifier then turns into a score.
};

/// The weights of a reranker's classifier: a row for each label.
inline constexpr std::string_view classifier_tensor = "cls.output.weight";

/// Returns `none` if the file has no pooling type, or one that Strata does not know.
pooling_type pooling_of(const model_description& model);

/// Whether the file has a pooling type and no output head, so that the model cannot generate text.
bool only_embeds(const model_description& model);

/// Reads a reranker's classifier as floats. Returns nothing if the model has none.
std::vector<std::vector<float>> read_classifier(const model_description& model);

}  // namespace strata::detail
