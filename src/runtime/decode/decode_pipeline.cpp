#include "strata/runtime/decode/decode_pipeline.hpp"

#include <algorithm>

namespace strata::detail {

decode_pipeline::pending_step& decode_pipeline::add_step(const std::optional<routing::tunable>& routing) {
  tokens_.clear();
  pending_step& added = *pending_.emplace_back(std::make_unique<pending_step>());
  added.step.routing = routing;
  return added;
}

void decode_pipeline::add_window(step_request& step, const sequence_window& window, int position,
                                 bool provisional) {
  sequence& owner = *window.owner;
  const auto count = static_cast<int>(window.tokens.size());
  owner.tokens.resize(position);
  owner.tokens.insert(owner.tokens.end(), window.tokens.begin(), window.tokens.end());
  tokens_.insert(tokens_.end(), window.tokens.begin(), window.tokens.end());
  step.parts.push_back({owner.number(), count, position, owner.applied, provisional, &owner.rope});
  step.rows += count;
  if (!provisional) owner.applied = position;
  if (runner_.model().ngram_table.tensor) runner_.lookups().prefetch(owner.tokens, count);
}

void decode_pipeline::send(pending_step& next, std::span<const sequence_window> windows, token_id following) {
  const model_description& model = runner_.model();
  step_request& step = next.step;
  if (model.drafter) tokens_.push_back(following);
  step.embeddings.resize(tokens_.size() * embedding_bytes(model));
  runner_.lookups().read_embeddings(tokens_, step.embeddings.data());
  step.ngram_rows.resize(step.rows * ngram_bytes(model));
  for (std::size_t part = 0, row = 0; part < windows.size() && model.ngram_table.tensor; ++part) {
    const int count = step.parts[part].rows;
    runner_.lookups().read_ngram_rows(windows[part].owner->tokens, count,
                                      &step.ngram_rows[row * ngram_bytes(model)]);
    row += count;
  }
  if (runner_.stages().size() > 1)
    step.handed = std::make_unique<rows_in_transit>(model.shape.streams, step.rows);
  poll(false);
}

void decode_pipeline::launch(std::span<const sequence_window> windows,
                             const std::optional<routing::tunable>& routing,
                             std::optional<token_id> following) {
  pending_step& next = add_step(routing);
  for (const sequence_window& window : windows) add_window(next.step, window, window.owner->length, false);
  next.step.is_followed = following.has_value();
  send(next, windows, following.value_or(tokens_.back()));
}

void decode_pipeline::launch_early(const sequence_window& window,
                                   const std::optional<routing::tunable>& routing) {
  pending_step& next = add_step(routing);
  add_window(next.step, window, static_cast<int>(window.owner->tokens.size()), true);
  send(next, {&window, 1}, tokens_.back());
}

void decode_pipeline::discard_early() { pending_.back()->is_discarded = true; }

/// Whether pending step `index` may enter its next stage. Steps stay in order. The last stage holds the
/// logits and the draft layer, so only the step that the caller is waiting for may enter it.
bool decode_pipeline::may_start(std::size_t index, bool may_finish) const {
  const pending_step& next = *pending_[index];
  if (next.running || next.is_discarded || (index > 0 && next.stage >= pending_[index - 1]->stage))
    return false;
  const std::size_t stages = runner_.stages().size();
  const auto occupies_gpu = [&](const auto& each) { return each->running || each->stage == stages; };
  if (runner_.plan().shares_a_card && std::ranges::any_of(pending_, occupies_gpu)) return false;
  return next.stage + 1 < stages || (next.stage + 1 == stages && may_finish && index == 0);
}

/// Serves the running steps' expert misses, then starts each step whose next stage is free.
void decode_pipeline::poll(bool may_finish) {
  const std::span<const placed_stage> stages = runner_.stages();
  for (const std::unique_ptr<pending_step>& each : pending_) {
    if (!each->running || !stages[each->stage]->decode().serve()) continue;
    each->running = false;
    each->stage += 1;
  }
  std::erase_if(pending_, [](const auto& each) { return each->is_discarded && !each->running; });
  for (std::size_t index = pending_.size(); index-- > 0;) {
    if (!may_start(index, may_finish)) continue;
    stages[pending_[index]->stage]->decode().start(pending_[index]->step);
    pending_[index]->running = true;
  }
}

void decode_pipeline::finish_oldest() {
  while (pending_.front()->stage < runner_.stages().size()) poll(true);
  pending_.pop_front();
}

void decode_pipeline::drain() {
  while (!pending_.empty()) poll(false);
}

void decode_pipeline::commit(sequence& owner, int first_row, int count) {
  owner.length += count;
  runner_.last().drafts().keep_tail(owner.number(), first_row + count - 1);
}

/// Starts reading the n-gram embeddings of the window's last token, so that the read overlaps with drafting.
void decode_pipeline::prefetch_ngram_rows(const sequence_window& window) {
  const std::span<const token_id> history = window.owner->history();
  const std::span<const token_id> before =
      history.last(std::min<std::size_t>(history.size(), runner_.model().hash.multipliers.size()));
  std::vector<token_id> recent(before.begin(), before.end());
  recent.insert(recent.end(), window.tokens.begin(), window.tokens.end());
  runner_.lookups().prefetch(recent, 1);
}

void decode_pipeline::draft(std::span<const sequence_window> windows, int depth,
                            const std::optional<routing::tunable>& routing) {
  drafts_.parts.clear();
  tokens_.clear();
  for (const sequence_window& window : windows) {
    const int position = window.owner->length - 1 + depth;
    drafts_.parts.push_back({window.owner->number(), 1, position, position, false, &window.owner->rope});
    tokens_.push_back(window.tokens.back());
    if (runner_.model().ngram_table.tensor) prefetch_ngram_rows(window);
  }
  drafts_.rows = static_cast<int>(windows.size());
  drafts_.routing = routing;
  drafts_.embeddings.resize(tokens_.size() * embedding_bytes(runner_.model()));
  runner_.lookups().read_embeddings(tokens_, drafts_.embeddings.data());
  runner_.last().drafts().draft(drafts_, depth == 0);
}

}  // namespace strata::detail
