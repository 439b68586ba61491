#include "strata/runtime/sequence.hpp"

#include <algorithm>

#include "strata/kv/page_pool.hpp"

namespace strata::detail {
namespace {

bool has_room(const model_runner& runner, int number, int pages) {
  return std::ranges::all_of(runner.stages(),
                             [&](const placed_stage& each) { return each->kv().has_room(number, pages); });
}

}  // namespace

bool sequence::can_open(model_runner& runner, int positions) {
  const std::vector<int>& free = runner.free_sequences();
  return !free.empty() && has_room(runner, free.back(), page_count(positions));
}

sequence::sequence(model_runner& runner) : runner_(runner), number_(runner.free_sequences().back()) {
  runner.free_sequences().pop_back();
  truncate_to(0);
}

sequence::~sequence() {
  for (const placed_stage& each : runner_.stages()) each->kv().want(number_, page_pool::closed);
  runner_.free_sequences().push_back(number_);
}

bool sequence::reserve(int positions) {
  const int pages = page_count(positions);
  if (pages <= pages_) return true;
  if (!has_room(runner_, number_, pages)) return false;
  pages_ = pages;
  for (const placed_stage& each : runner_.stages()) each->kv().want(number_, pages_);
  return true;
}

void sequence::truncate_to(int to) {
  tokens.resize(to);
  rope = rope_layout(tokens);
  length = applied = to;
  checkpoints.erase(checkpoints.upper_bound(to), checkpoints.end());
  saved_pages_.resize(std::min<std::size_t>(saved_pages_.size(), to / page_positions));
  pages_ = page_count(to);
  for (const placed_stage& each : runner_.stages()) each->kv().want(number_, pages_);
}

void sequence::restart() {
  truncate_to(0);
  for (const placed_stage& each : runner_.stages()) each->kv().load_state(number_, nullptr);
}

void sequence::rewind(int to) { truncate_to(to); }

void sequence::load(const kv_snapshot& saved, int to) {
  tokens = saved.tokens;
  checkpoints = saved.checkpoints;
  truncate_to(to);
  const model_description& model = runner_.model();
  for (int page = 0; page < pages_ && model.page_bytes > 0; ++page) {
    if (page < std::ssize(saved_pages_) && saved_pages_[page] == saved.pages[page]) continue;
    for (const placed_stage& each : runner_.stages())
      each->kv().load_page(number_, page, saved.pages[page]->data() + each.page_offset);
  }
  saved_pages_.assign(saved.pages.begin(), saved.pages.begin() + to / page_positions);
  if (std::span<const float> usage = saved.usage; std::ssize(usage) == runner_.plan().experts)
    for (const placed_stage& each : runner_.stages()) usage = each->experts().restore_usage(usage);
  if (model.state_bytes == 0) return;
  const checkpoint& from = checkpoints.at(to);
  applied = from.applied;
  for (const placed_stage& each : runner_.stages())
    each->kv().load_state(number_, from.state->data() + each.state_offset);
}

std::uint64_t sequence::unsaved_bytes(bool with_state) const {
  const model_description& model = runner_.model();
  return (page_count(length) - saved_pages_.size()) * model.page_bytes +
         (with_state && !checkpoints.contains(length) ? model.state_bytes : 0);
}

std::shared_ptr<kv_snapshot> sequence::save(bool with_state) {
  const model_description& model = runner_.model();
  if (with_state && model.state_bytes > 0 && !checkpoints.contains(length)) {
    const auto state = std::make_shared<page_buffer>(model.state_bytes);
    for (const placed_stage& each : runner_.stages())
      each->kv().save_state(number_, state->data() + each.state_offset);
    checkpoints[length] = {state, applied};
  }
  auto saved = std::make_shared<kv_snapshot>(
      kv_snapshot{{tokens.begin(), tokens.begin() + length}, saved_pages_, checkpoints, {}});
  if (runner_.plan().tiered && !runner_.plan().complete)
    for (const placed_stage& each : runner_.stages()) each->experts().save_usage(saved->usage);
  for (auto page = static_cast<int>(saved_pages_.size()); page < page_count(length); ++page) {
    const auto bytes = std::make_shared<page_buffer>(model.page_bytes);
    for (const placed_stage& each : runner_.stages())
      each->kv().save_page(number_, page, bytes->data() + each.page_offset);
    saved->pages.push_back(bytes);
  }
  saved_pages_.assign(saved->pages.begin(), saved->pages.begin() + length / page_positions);
  return saved;
}

}  // namespace strata::detail
