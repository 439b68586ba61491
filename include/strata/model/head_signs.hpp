#pragma once

#include <vector>

#include "strata/backend/operations.hpp"
#include "strata/os/range_reader.hpp"

namespace strata::detail {

/// Returns the sign bits of an output head's weights, laid out as `shortlist_op` reads them. `weights` is the
/// head in host memory.
std::vector<std::uint32_t> head_signs(const matrix& shape, const std::byte* weights,
                                      const task_sharer& share);

}  // namespace strata::detail
