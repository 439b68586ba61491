#include "strata/runtime/schedule/prefix_reuse.hpp"

#include <algorithm>

#include "strata/core/sizes.hpp"

namespace strata::detail {
namespace {

std::shared_ptr<const kv_snapshot> copy_of(sequence& text, const conversation_owner& owner, bool with_state) {
  std::shared_ptr<kv_snapshot> saved = text.save(with_state);
  saved->owner = owner;
  return saved;
}

}  // namespace

void prefix_reuse::configure(prefix_cache_options options) {
  store_.emplace(runner_.format(), std::move(options));
}

prefix_cache& prefix_reuse::store() {
  return store_ ? *store_ : store_.emplace(runner_.format(), prefix_cache_options{});
}

std::pair<int, int> prefix_reuse::match_on_device(std::span<const token_id> prompt,
                                                  const conversation_owner& owner) const {
  if (!left_ || !owner.shares_with(left_owner_)) return {0, 0};
  // The last token is always read, for its logits.
  const auto shared = static_cast<int>(
      std::ranges::mismatch(prompt.first(prompt.size() - 1), left_->history()).in1 - prompt.begin());
  return {shared, shared == left_->length || runner_.model().state_bytes == 0 ? shared : 0};
}

int prefix_reuse::unread(std::span<const token_id> prompt, const conversation_owner& owner) {
  const int on_device = match_on_device(prompt, owner).second;
  return static_cast<int>(prompt.size()) -
         std::max(on_device, store_ ? store_->find(prompt, on_device, owner).length : 0);
}

std::unique_ptr<sequence> prefix_reuse::resume(std::span<const token_id> prompt,
                                               const conversation_owner& owner, reuse_report& reuse) {
  const auto positions = static_cast<int>(prompt.size());
  if (left_ ? !left_->reserve(positions) : !sequence::can_open(runner_, positions)) return nullptr;
  const auto [shared, on_device] = match_on_device(prompt, owner);
  const prefix_cache::match found = store_ ? store_->find(prompt, on_device, owner) : prefix_cache::match{};
  std::unique_ptr<sequence> text = left_ ? std::move(left_) : std::make_unique<sequence>(runner_);
  reuse = {positions, 0, std::max(shared, found.shared)};
  if (found.source) {
    text->load(*found.source, found.length);
    reuse.source = found.from_disk ? reuse_source::disk : reuse_source::ram;
  } else if (on_device > 0) {
    if (on_device < text->length) text->rewind(on_device);
    reuse.source = reuse_source::device;
  } else {
    text->restart();
  }
  reuse.reused = text->length;
  return text;
}

std::vector<int> prefix_reuse::cuts_for(const job& work, const sequence& text) {
  const model_description& model = runner_.model();
  const auto end = static_cast<int>(work.request.prompt.size());
  if (!work.keeps || model.state_bytes == 0 || !store().wants(end)) return {};

  // Reading a few tokens again is quicker than copying a large state.
  const auto least_gap = static_cast<int>(std::min<std::uint64_t>(64, 1 + model.state_bytes / (2 * mib)));
  std::vector<int> places = work.request.boundaries;
  if (places.empty()) places.push_back(end - 1);
  std::vector<int> cuts;
  int last = text.checkpoints.empty() ? 0 : text.checkpoints.rbegin()->first;
  for (const int place : places) {
    const int within = std::min(place, end - 1);
    if (within > text.length && within >= last + least_gap) cuts.push_back(last = within);
  }

  // The first ends the system prompt, which other conversations share; the last are the likeliest edits.
  const int surplus = static_cast<int>(cuts.size()) - most_cuts(model);
  const auto first_dropped = cuts.begin() + (text.checkpoints.empty() && surplus > 0 ? 1 : 0);
  if (surplus > 0) cuts.erase(first_dropped, first_dropped + surplus);
  while (!cuts.empty() && !store().make_room(cuts.size() * model.state_bytes)) cuts.erase(cuts.begin());
  return cuts;
}

void prefix_reuse::save(sequence& text, const conversation_owner& owner, bool with_state) {
  const bool resumable = with_state || runner_.model().state_bytes == 0 || !text.checkpoints.empty();
  if (text.length > 0 && resumable && store().wants(text.length) &&
      store().make_room(text.unsaved_bytes(with_state)))
    offer(copy_of(text, owner, with_state));
}

void prefix_reuse::leave(std::unique_ptr<sequence> text, conversation_owner owner) {
  left_ = std::move(text);
  left_owner_ = std::move(owner);
}

void prefix_reuse::offer(std::shared_ptr<const kv_snapshot> saved) {
  last_[saved->owner.key] = {.tokens = saved->tokens, .owner = saved->owner};
  store().put(std::move(saved));
}

bool prefix_reuse::erase(std::uint64_t label) {
  std::erase_if(last_, [&](const auto& each) { return each.second.owner.has(label); });
  const bool on_device = left_ && left_owner_.has(label);
  if (on_device) clear_device();
  return store().erase(label) || on_device;
}

std::shared_ptr<const kv_snapshot> prefix_reuse::last(const std::string& key) {
  if (left_ && left_->length > 0 && left_owner_.key == key) return copy_of(*left_, left_owner_, true);
  const auto found = last_.find(key);
  if (found == last_.end()) return nullptr;
  std::vector<token_id> continued = found->second.tokens;
  continued.push_back(0);
  return store().find(continued, 0, found->second.owner).source;
}

}  // namespace strata::detail
