#pragma once

#include "strata/model/pooling.hpp"
#include "strata/runtime/prefill/prefill_pipeline.hpp"

namespace strata::detail {

/// Pools the final hidden states of a text's tokens into one vector, as its prefill produces them. The sum is
/// taken in the tokens' order, so it does not depend on how the prefill is divided.
class pooler {
 public:
  /// Throws `usage_error` if the model has no pooling type, or cannot be pooled.
  explicit pooler(const model_description& model);

  /// A `prefill_outputs::read` for a text of `length` tokens.
  int read(const finished_rows& rows, int length);
  /// Returns the vector of the text that has been read, and gets ready for another.
  std::vector<float> take();

 private:
  pooling_type type_;
  std::vector<double> sum_;
  int count_ = 0;
};

}  // namespace strata::detail
