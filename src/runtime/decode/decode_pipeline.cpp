#include "strata/runtime/decode/decode_pipeline.hpp"

#include <algorithm>

namespace strata::detail {

decode_pipeline::flight& decode_pipeline::add_flight(const std::optional<routing::tunable>& routing) {
  tokens_.clear();
  flight& added = *flights_.emplace_back(std::make_unique<flight>());
  added.step.routing = routing;
  return added;
}

void decode_pipeline::add_rows(step_request& step, const window_of& window, int position, bool provisional) {
  sequence& owner = *window.owner;
  const auto rows = static_cast<int>(window.tokens.size());
  owner.text.resize(position);
  owner.text.insert(owner.text.end(), window.tokens.begin(), window.tokens.end());
  tokens_.insert(tokens_.end(), window.tokens.begin(), window.tokens.end());
  step.parts.push_back({owner.number(), rows, position, owner.applied, provisional});
  step.rows += rows;
  if (!provisional) owner.applied = position;
  if (runner_.model().ngram_table.tensor) runner_.lookups().announce(owner.text, rows);
}

void decode_pipeline::send(flight& next, std::span<const window_of> windows, token_id following) {
  const model_description& model = runner_.model();
  step_request& step = next.step;
  if (model.drafter) tokens_.push_back(following);
  step.embeddings.resize(tokens_.size() * embedding_bytes(model));
  runner_.lookups().read_embeddings(tokens_, step.embeddings.data());
  step.ngram_rows.resize(step.rows * ngram_bytes(model));
  for (std::size_t part = 0, row = 0; part < windows.size() && model.ngram_table.tensor; ++part) {
    const int rows = step.parts[part].rows;
    runner_.lookups().read_ngram_rows(windows[part].owner->text, rows,
                                      &step.ngram_rows[row * ngram_bytes(model)]);
    row += rows;
  }
  if (runner_.stages().size() > 1)
    step.handed = std::make_unique<rows_in_transit>(model.shape.streams, step.rows);
  runner_.last().drafts().add_draft_tokens(tokens_);
  pump(false);
}

void decode_pipeline::launch(std::span<const window_of> windows,
                             const std::optional<routing::tunable>& routing,
                             std::optional<token_id> following) {
  flight& next = add_flight(routing);
  for (const window_of& window : windows) add_rows(next.step, window, window.owner->length, false);
  next.step.is_followed = following.has_value();
  send(next, windows, following.value_or(tokens_.back()));
}

void decode_pipeline::launch_early(const window_of& window, const std::optional<routing::tunable>& routing) {
  flight& next = add_flight(routing);
  add_rows(next.step, window, static_cast<int>(window.owner->text.size()), true);
  send(next, {&window, 1}, tokens_.back());
}

void decode_pipeline::take_back() { flights_.back()->is_void = true; }

/// The last stage has the results and the draft layer, so only a step that is being waited for may enter it.
bool decode_pipeline::may_start(std::size_t index, bool may_land) const {
  const flight& next = *flights_[index];
  if (next.running || next.is_void || (index > 0 && next.stage >= flights_[index - 1]->stage)) return false;
  const std::size_t stages = runner_.stages().size();
  const auto holds_card = [&](const auto& each) { return each->running || each->stage == stages; };
  if (runner_.plan().shares_a_card && std::ranges::any_of(flights_, holds_card)) return false;
  return next.stage + 1 < stages || (next.stage + 1 == stages && may_land && index == 0);
}

void decode_pipeline::pump(bool may_land) {
  const std::span<const placed_stage> stages = runner_.stages();
  for (const std::unique_ptr<flight>& each : flights_) {
    if (!each->running || !stages[each->stage]->decode().serve()) continue;
    each->running = false;
    each->stage += 1;
  }
  std::erase_if(flights_, [](const auto& each) { return each->is_void && !each->running; });
  for (std::size_t index = flights_.size(); index-- > 0;) {
    if (!may_start(index, may_land)) continue;
    stages[flights_[index]->stage]->decode().start(flights_[index]->step);
    flights_[index]->running = true;
  }
}

void decode_pipeline::land() {
  while (flights_.front()->stage < runner_.stages().size()) pump(true);
  flights_.pop_front();
}

void decode_pipeline::rest() {
  while (!flights_.empty()) pump(false);
}

void decode_pipeline::commit(sequence& owner, int first_row, int rows) {
  owner.length += rows;
  runner_.last().drafts().keep_tail(owner.number(), first_row + rows - 1);
}

/// The next step will want the rows of the window's last token, which can be read while the drafts are made.
void decode_pipeline::announce_last(const window_of& window) {
  const std::span<const token_id> history = window.owner->history();
  const std::span<const token_id> before =
      history.last(std::min<std::size_t>(history.size(), runner_.model().hash.multipliers.size()));
  std::vector<token_id> text(before.begin(), before.end());
  text.insert(text.end(), window.tokens.begin(), window.tokens.end());
  runner_.lookups().announce(text, 1);
}

void decode_pipeline::draft(std::span<const window_of> windows, int depth,
                            const std::optional<routing::tunable>& routing) {
  drafts_.parts.clear();
  tokens_.clear();
  for (const window_of& window : windows) {
    const int position = window.owner->length - 1 + depth;
    drafts_.parts.push_back({window.owner->number(), 1, position, position});
    tokens_.push_back(window.tokens.back());
    if (runner_.model().ngram_table.tensor) announce_last(window);
  }
  drafts_.rows = static_cast<int>(windows.size());
  drafts_.routing = routing;
  drafts_.embeddings.resize(tokens_.size() * embedding_bytes(runner_.model()));
  runner_.lookups().read_embeddings(tokens_, drafts_.embeddings.data());
  runner_.last().drafts().draft(drafts_, depth == 0);
}

}  // namespace strata::detail
