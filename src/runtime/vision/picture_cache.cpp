#include "strata/runtime/vision/picture_cache.hpp"

#include "strata/core/sizes.hpp"

namespace strata::detail {
namespace {

std::size_t largest_picture_bytes(const model_description& model) {
  return model.vision ? sizeof(float) * model.vision->max_tokens * model.vision->shape.output : 0;
}

/// Eight of the largest pictures if they fit in 128 MiB, and never less than one.
std::size_t picture_cache_bytes(const model_description& model) {
  const std::size_t largest = largest_picture_bytes(model);
  return std::max(largest, std::min<std::size_t>(8 * largest, 128 * mib));
}

}  // namespace

std::size_t picture_cache::planned_bytes(const model_description& model) {
  constexpr int open_prefills = 3;  // One that runs, one that it has preempted, and one that is paused.
  return picture_cache_bytes(model) + open_prefills * largest_picture_bytes(model);
}

picture_cache::picture_cache(const model_description& model) : capacity_(picture_cache_bytes(model)) {}

encoded_picture picture_cache::find(const image& picture, const conversation_owner& owner) {
  const auto found = std::ranges::find_if(entries_, [&](const entry& each) {
    return each.hash == picture.hash() && each.owner.shares_with(owner);
  });
  if (found == entries_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found);
  return found->embeddings;
}

void picture_cache::put(const image& picture, const conversation_owner& owner, encoded_picture embeddings) {
  entries_.push_front({picture.hash(), owner, std::move(embeddings)});
  auto kept = entries_.begin();
  for (std::size_t bytes = 0; kept != entries_.end(); ++kept) {
    bytes += sizeof(float) * kept->embeddings->size();
    if (bytes > capacity_) break;
  }
  entries_.erase(kept, entries_.end());
}

}  // namespace strata::detail
