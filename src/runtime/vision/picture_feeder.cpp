#include "strata/runtime/vision/picture_feeder.hpp"

#include "strata/core/stopwatch.hpp"

namespace strata::detail {

picture_feeder::picture_feeder(std::span<const prompt_image> images, int first, int end, picture_cache* cache,
                               conversation_owner owner)
    : cache_(cache), owner_(std::move(owner)), placed_to_(first) {
  for (const prompt_image& each : images)
    if (each.position < end && each.position + each.picture->tokens() > first) images_.push_back(each);
}

int picture_feeder::largest() const {
  int tokens = 0;
  for (const prompt_image& each : images_) tokens = std::max(tokens, each.picture->tokens());
  return tokens;
}

void picture_feeder::encode(stage_prefill& prefill, const image& picture) {
  const stopwatch watch;
  std::vector<float> result = prefill.encode(picture);
  seconds_ += watch.seconds();
  is_encoding_ = result.empty();
  if (is_encoding_) return;
  ++encoded_;
  embeddings_ = std::make_shared<const std::vector<float>>(std::move(result));
  if (cache_) cache_->put(picture, owner_, embeddings_);
}

bool picture_feeder::advance(stage_prefill& prefill, int first, int end) {
  if (next_ == images_.size()) return false;
  const auto& [position, picture] = images_[next_];
  const int from = std::max(position, placed_to_);
  if (from >= end) return false;
  if (cache_ && !embeddings_ && !is_encoding_) embeddings_ = cache_->find(*picture, owner_);
  if (!embeddings_) encode(prefill, *picture);
  if (!embeddings_) return true;

  const std::size_t width = embeddings_->size() / picture->tokens();
  placed_to_ = std::min(position + picture->tokens(), end);
  prefill.place(from - first,
                std::span(*embeddings_).subspan((from - position) * width, (placed_to_ - from) * width));
  if (placed_to_ == position + picture->tokens()) {
    embeddings_.reset();
    ++next_;
  }
  return true;
}

}  // namespace strata::detail
