#include "strata/generate/spill.hpp"

#include <algorithm>
#include <numeric>

#include "strata/generate/buffers.hpp"

namespace strata::detail {

spill_shape spill_after(const attention_shape& shape, int context, int resident) {
  const int first = page_count(resident);
  const int end = page_count(context);
  if (shape.indexer.heads == 0 || first >= end) return {};
  return shape.spilling(first, end, ceil_div(first, 2));
}

int table_length(const model_description& model) {
  const spill_shape& spill = model.shape.attention.spill;
  return spill.end > 0 ? spill.table_length() : page_count(model.context);
}

int spilled_pages(const model_description& model, int pages) {
  const spill_shape& spill = model.shape.attention.spill;
  return spill.end > 0 ? std::max(0, pages - spill.first) : 0;
}

int device_pages(const model_description& model, int pages) {
  const spill_shape& spill = model.shape.attention.spill;
  const int spilled = spilled_pages(model, pages);
  if (spilled == 0) return pages;
  return spill.first + (spill.cache_first - spill.end) + std::min(spilled, spill.cache_pages);
}

spill_pool::spill_pool(const model_description& model, int sequences)
    : places_(sequences), free_(spilled_pages(model, page_count(model.context))) {
  std::iota(free_.rbegin(), free_.rend(), 0);
}

bool spill_pool::has_room(int sequence, int pages) const {
  return pages <= std::ssize(places_[sequence]) + std::ssize(free_);
}

void spill_pool::want(int sequence, int pages) {
  const auto hand = [](std::vector<int>& from, std::vector<int>& to) {
    to.push_back(from.back());
    from.pop_back();
  };
  std::vector<int>& own = places_[sequence];
  while (std::ssize(own) > pages) hand(own, free_);
  while (std::ssize(own) < pages) hand(free_, own);
}

}  // namespace strata::detail
