#include "strata/kv/offload.hpp"

#include <algorithm>
#include <numeric>

#include "strata/kv/page_pool.hpp"

namespace strata::detail {

kv_offload_shape kv_offload_after(const attention_shape& shape, int context, int resident) {
  const int first = page_count(resident);
  const int end = page_count(context);
  if (shape.indexer.heads == 0 || first >= end) return {};
  return shape.offloading(first, end, ceil_div(first, 2));
}

int table_length(const model_description& model) {
  const kv_offload_shape& offload = model.shape.attention.offload;
  return offload.end > 0 ? offload.table_length() : page_count(model.context);
}

int offloaded_pages(const model_description& model, int pages) {
  const kv_offload_shape& offload = model.shape.attention.offload;
  return offload.end > 0 ? std::max(0, pages - offload.first) : 0;
}

int device_pages(const model_description& model, int pages) {
  const kv_offload_shape& offload = model.shape.attention.offload;
  const int offloaded = offloaded_pages(model, pages);
  if (offloaded == 0) return pages;
  return offload.first + (offload.cache_first - offload.end) + std::min(offloaded, offload.cache_pages);
}

kv_offload_pool::kv_offload_pool(const model_description& model, int sequences)
    : places_(sequences), free_(offloaded_pages(model, page_count(model.context))) {
  std::iota(free_.rbegin(), free_.rend(), 0);
}

bool kv_offload_pool::has_room(int sequence, int pages) const {
  return pages <= std::ssize(places_[sequence]) + std::ssize(free_);
}

void kv_offload_pool::want(int sequence, int pages) {
  const auto hand = [](std::vector<int>& from, std::vector<int>& to) {
    to.push_back(from.back());
    from.pop_back();
  };
  std::vector<int>& own = places_[sequence];
  while (std::ssize(own) > pages) hand(own, free_);
  while (std::ssize(own) < pages) hand(free_, own);
}

}  // namespace strata::detail
