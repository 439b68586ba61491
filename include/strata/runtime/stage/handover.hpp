#pragma once

#include <memory>
#include <vector>

#include "strata/model/activations.hpp"

namespace strata::detail {

/// A RAM buffer that carries the residual stream of some tokens from one stage of a layer split to the next.
class rows_in_transit {
 public:
  rows_in_transit(const stream_shape& streams, int count) : bytes_(measure<carried_rows>(streams, count)) {
    carver room(bytes_.data());
    rows_ = carried_rows(room, streams, count);
  }

  const carried_rows& rows() const { return rows_; }

 private:
  std::vector<std::byte> bytes_;
  carried_rows rows_;
};

using handover = std::unique_ptr<rows_in_transit>;

}  // namespace strata::detail
