#include "strata/runtime/schedule/prefix_reuse.hpp"

#include <algorithm>

#include "strata/core/sizes.hpp"

namespace strata::detail {
namespace {

std::shared_ptr<const kv_snapshot> snapshot_of(sequence& seq, const conversation_owner& owner,
                                               bool with_state) {
  std::shared_ptr<kv_snapshot> saved = seq.save(with_state);
  saved->owner = owner;
  return saved;
}

/// What the sequence holds in RAM, with the tokens and the owner by which the prefix cache knows its earlier
/// turns.
kv_snapshot in_use_by(const sequence& seq, std::span<const token_id> tokens,
                      const conversation_owner& owner) {
  kv_snapshot held = seq.held_in_ram();
  held.tokens.assign(tokens.begin(), tokens.end());
  held.owner = owner;
  return held;
}

}  // namespace

void prefix_reuse::configure(prefix_cache_options options) { cache_.emplace(format(), std::move(options)); }

const snapshot_format& prefix_reuse::format() {
  return format_ ? *format_ : format_.emplace(runner_.format());
}

prefix_cache& prefix_reuse::cache() {
  return cache_ ? *cache_ : cache_.emplace(format(), prefix_cache_options{});
}

std::pair<int, int> prefix_reuse::match_on_device(std::span<const token_id> prompt,
                                                  const conversation_owner& owner) const {
  if (!resident_ || !owner.shares_with(resident_owner_)) return {0, 0};
  // The prompt's last token is never reused, because its logits are needed.
  const auto shared = static_cast<int>(
      std::ranges::mismatch(prompt.first(prompt.size() - 1), resident_->history()).in1 - prompt.begin());
  return {shared, shared == resident_->length || runner_.model().state_bytes == 0 ? shared : 0};
}

int prefix_reuse::uncached_tokens(std::span<const token_id> prompt, const conversation_owner& owner,
                                  bool starts_next) {
  const int on_device = starts_next ? match_on_device(prompt, owner).second : 0;
  return static_cast<int>(prompt.size()) -
         std::max(on_device, cache_ ? cache_->cached_tokens(prompt, owner) : 0);
}

bool prefix_reuse::has_room(int positions) {
  return resident_ ? resident_->reserve(positions) : sequence::can_open(runner_, positions);
}

std::unique_ptr<sequence> prefix_reuse::take_sequence() {
  return resident_ ? std::move(resident_) : std::make_unique<sequence>(runner_);
}

std::unique_ptr<sequence> prefix_reuse::start_empty(int positions, reuse_report& reuse) {
  if (!has_room(positions)) return nullptr;
  std::unique_ptr<sequence> seq = take_sequence();
  seq->restart();
  reuse = {.prompt_tokens = positions};
  return seq;
}

std::unique_ptr<sequence> prefix_reuse::resume(std::span<const token_id> prompt,
                                               const conversation_owner& owner, reuse_report& reuse) {
  const auto positions = static_cast<int>(prompt.size());
  if (!has_room(positions)) return nullptr;
  const auto [shared, on_device] = match_on_device(prompt, owner);
  const prefix_cache::match found = cache_ ? cache_->find(prompt, on_device, owner) : prefix_cache::match{};
  std::unique_ptr<sequence> seq = take_sequence();
  reuse = {positions, 0, std::max(shared, found.shared)};
  if (found.source) {
    seq->load(*found.source, found.length);
    reuse.source = found.from_disk ? reuse_source::disk : reuse_source::ram;
  } else if (on_device > 0) {
    if (on_device < seq->length) seq->rewind(on_device);
    reuse.source = reuse_source::device;
  } else {
    seq->restart();
  }
  reuse.reused = seq->length;
  return seq;
}

std::vector<int> prefix_reuse::checkpoints_for(const job& work, const sequence& seq, std::size_t others) {
  const model_description& model = runner_.model();
  const auto end = static_cast<int>(work.request.prompt.size());
  if (!work.keeps || model.state_bytes == 0 || !cache().wants(end)) return {};

  // Keep checkpoints some tokens apart: prefilling a few tokens again is faster than copying a large state.
  const auto least_gap = static_cast<int>(std::min<std::uint64_t>(64, 1 + model.state_bytes / (2 * mib)));
  std::vector<int> places = work.request.boundaries;
  if (places.empty()) places.push_back(end - 1);
  // A later prompt may have another picture in the same place.
  for (const prompt_image& each : work.request.images)
    places.insert(std::ranges::lower_bound(places, each.position), each.position);
  std::vector<int> checkpoints;
  int last = seq.checkpoints.empty() ? 0 : seq.checkpoints.rbegin()->first;
  for (const int place : places) {
    const int within = std::min(place, end - 1);
    if (within > seq.length && within >= last + least_gap) checkpoints.push_back(last = within);
  }

  // If there are too many, keep the first and the latest. The first ends the system prompt, which other
  // conversations share, and the latest messages are the most likely to be edited.
  const int surplus = static_cast<int>(checkpoints.size()) - checkpoint_limit(model);
  const auto first_dropped = checkpoints.begin() + (seq.checkpoints.empty() && surplus > 0 ? 1 : 0);
  if (surplus > 0) checkpoints.erase(first_dropped, first_dropped + surplus);
  while (!checkpoints.empty() && !cache().make_room((others + checkpoints.size()) * model.state_bytes,
                                                    in_use_by(seq, seq.tokens, work.owner)))
    checkpoints.erase(checkpoints.begin());
  return checkpoints;
}

void prefix_reuse::save(sequence& seq, const conversation_owner& owner, bool with_state) {
  const bool resumable = with_state || runner_.model().state_bytes == 0 || !seq.checkpoints.empty();
  if (seq.length > 0 && resumable && cache().wants(seq.length) &&
      cache().make_room(seq.unsaved_bytes(with_state), in_use_by(seq, seq.history(), owner)))
    offer(snapshot_of(seq, owner, with_state));
  // A sequence that stays on the device gains checkpoints with every turn, and would fill the RAM with them.
  cache().thin(seq.checkpoints, seq.length);
}

std::shared_ptr<const kv_snapshot> prefix_reuse::copy_to_ram(sequence& seq) {
  return cache().free_ram_for(seq.unsaved_bytes(true), seq.held_in_ram()) ? seq.save(true) : nullptr;
}

void prefix_reuse::keep_on_device(std::unique_ptr<sequence> seq, conversation_owner owner) {
  resident_ = std::move(seq);
  resident_owner_ = std::move(owner);
}

void prefix_reuse::offer(std::shared_ptr<const kv_snapshot> saved) {
  last_[saved->owner.key] = {.tokens = saved->tokens, .owner = saved->owner};
  cache().put(std::move(saved));
}

bool prefix_reuse::erase(std::uint64_t label) {
  std::erase_if(last_, [&](const auto& each) { return each.second.owner.has(label); });
  const bool on_device = resident_ && resident_owner_.has(label);
  if (on_device) clear_device();
  return cache().erase(label) || on_device;
}

std::shared_ptr<const kv_snapshot> prefix_reuse::last(const std::string& key) {
  if (resident_ && resident_->length > 0 && resident_owner_.key == key)
    return snapshot_of(*resident_, resident_owner_, true);
  const auto found = last_.find(key);
  if (found == last_.end()) return nullptr;
  std::vector<token_id> continued = found->second.tokens;
  // `find` never reuses a prompt's last token, so append a dummy to match the whole conversation.
  continued.push_back(0);
  return cache().find(continued, 0, found->second.owner).source;
}

}  // namespace strata::detail
