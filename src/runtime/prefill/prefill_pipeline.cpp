#include "strata/runtime/prefill/prefill_pipeline.hpp"

#include <algorithm>
#include <utility>

namespace strata::detail {

std::unique_ptr<prefill_pipeline> prefill_pipeline::open(model_runner& runner, sequence& text,
                                                         std::vector<int> cuts, int spare_pages) {
  const auto end = static_cast<int>(text.text.size());
  if (!text.reserve(end)) return nullptr;
  while (true) {
    std::vector<std::unique_ptr<stage_prefill>> prompts;
    for (const stage_plan& planned : runner.plan().stages) {
      auto prompt = runner.stages()[prompts.size()]->open_prefill(
          {end - text.length, end, static_cast<int>(cuts.size())}, spare_pages * planned.model.page_bytes);
      if (!prompt) break;
      prompts.push_back(std::move(prompt));
    }
    if (prompts.size() == runner.stages().size())
      return std::make_unique<prefill_pipeline>(runner, text, std::move(cuts), std::move(prompts));
    if (cuts.empty()) return nullptr;
    cuts.erase(cuts.begin());
  }
}

prefill_pipeline::prefill_pipeline(model_runner& runner, sequence& text, std::vector<int> cuts,
                                   std::vector<std::unique_ptr<stage_prefill>> prompts)
    : runner_(runner),
      text_(text),
      first_(text.length),
      applied_(text.applied),
      end_(static_cast<int>(text.text.size())),
      span_(end_ - first_),
      cuts_(std::move(cuts)),
      states_(cuts_.size()) {
  for (std::unique_ptr<stage_prefill>& prompt : prompts) {
    span_ = std::min(span_, prompt->layout().span);
    lanes_.push_back({std::move(prompt), first_});
  }
  runner.last().drafts().add_draft_tokens(std::span(text.text).subspan(first_));
}

prefill_span prefill_pipeline::span_from(int first) const {
  prefill_span span{
      text_.number(), text_.text, first, rows_from(first), first == first_ ? applied_ : first, {}};
  for (int index = 0; index < std::ssize(cuts_); ++index)
    if (cuts_[index] > first && cuts_[index] <= first + span.rows) span.cuts.push_back({cuts_[index], index});
  return span;
}

bool prefill_pipeline::try_begin(std::size_t index) {
  lane& own = lanes_[index];
  if (own.next == end_ || own.waiting || (index > 0 && !lanes_[index - 1].waiting)) return false;
  own.prompt->begin(span_from(own.next), index > 0 ? std::move(lanes_[index - 1].waiting) : nullptr);
  own.busy = true;
  own.share = 0;
  return true;
}

void prefill_pipeline::run_heads(lane& last, const logits_sink& every_row) {
  const int rows = rows_from(last.next);
  const int batch = std::min(max_window_rows, last.prompt->layout().chunk);
  for (int row = 0; every_row && row < rows; row += batch) {
    const int count = std::min(batch, rows - row);
    last.prompt->run_head(row, count);
    for (int result = 0; result < count; ++result) every_row(runner_.last().output().logits(result));
  }
  if (last.next + rows == end_) last.prompt->run_head(rows - 1, 1);
}

void prefill_pipeline::finish(std::size_t index) {
  lane& own = lanes_[index];
  const bool last = index + 1 == lanes_.size();
  own.waiting = own.prompt->end();
  own.busy = false;
  for (const cut& each : span_from(own.next).cuts) {
    std::shared_ptr<page_buffer>& state = states_[each.index];
    if (!state) state = std::make_shared<page_buffer>(runner_.model().state_bytes);
    own.prompt->save_cut(each.index, state->data() + runner_.stages()[index].state_offset);
    if (last) text_.checkpoints[each.position] = {std::move(state), each.position};
  }
  own.next += rows_from(own.next);
  if (last) text_.length = text_.applied = own.next;
}

bool prefill_pipeline::advance(const logits_sink& every_row) {
  for (std::size_t index = lanes_.size(); index-- > 0;) {
    lane& own = lanes_[index];
    if (!own.busy && !try_begin(index)) continue;
    const double before = std::exchange(own.share, own.prompt->advance());
    work_done_ += (own.share - before) * rows_from(own.next);
    if (own.share < 1) continue;
    if (&own == &lanes_.back()) run_heads(own, every_row);
    finish(index);
  }
  return lanes_.back().next == end_;
}

}  // namespace strata::detail
