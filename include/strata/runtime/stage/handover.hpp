#pragma once

#include <memory>
#include <vector>

#include "strata/model/activations.hpp"

namespace strata::detail {

/// A RAM buffer that carries the residual stream of some tokens from one stage of a layer split to the next.
class rows_in_transit {
 public:
  rows_in_transit(const stream_shape& streams, int count)
      : bytes_(measure<residual_buffers>(streams, count)) {
    carver room(bytes_.data());
    rows_ = residual_buffers(room, streams, count);
  }

  const residual_buffers& rows() const { return rows_; }

 private:
  std::vector<std::byte> bytes_;
  residual_buffers rows_;
};

using handover = std::unique_ptr<rows_in_transit>;

}  // namespace strata::detail
