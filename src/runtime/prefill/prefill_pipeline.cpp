#include "strata/runtime/prefill/prefill_pipeline.hpp"

#include <algorithm>
#include <utility>

namespace strata::detail {
namespace {

/// Borrows each stage's buffers. Returns none unless all have room.
std::vector<std::unique_ptr<stage_prefill>> open_stages(model_runner& runner, const prefill_size& size,
                                                        int spare_pages) {
  std::vector<std::unique_ptr<stage_prefill>> prefills;
  for (const stage_plan& planned : runner.plan().stages) {
    auto prefill =
        runner.stages()[prefills.size()]->open_prefill(size, spare_pages * planned.model.page_bytes);
    if (!prefill || (size.prompts > 1 && prefill->layout().span < size.rows)) return {};
    prefills.push_back(std::move(prefill));
  }
  return prefills;
}

}  // namespace

std::unique_ptr<prefill_pipeline> prefill_pipeline::open(model_runner& runner,
                                                         std::vector<prefill_prompt> prompts, int spare_pages,
                                                         prefill_outputs outputs, picture_feeder pictures) {
  prefill_size size{0, 0, 0, outputs.scores, pictures.largest(), static_cast<int>(prompts.size())};
  for (const auto& [seq, checkpoints] : prompts) {
    const auto end = static_cast<int>(seq->tokens.size());
    if (!seq->reserve(end)) return nullptr;
    size.rows += end - seq->length;
    size.context = std::max(size.context, end);
    size.checkpoints += static_cast<int>(checkpoints.size());
  }
  for (std::vector<int>& checkpoints = prompts.front().checkpoints;; --size.checkpoints) {
    if (auto prefills = open_stages(runner, size, spare_pages); !prefills.empty())
      return std::make_unique<prefill_pipeline>(runner, std::move(prompts), std::move(prefills),
                                                std::move(outputs), std::move(pictures));
    if (size.prompts > 1 || checkpoints.empty()) return nullptr;
    checkpoints.erase(checkpoints.begin());
  }
}

prefill_pipeline::prefill_pipeline(model_runner& runner, std::vector<prefill_prompt> prompts,
                                   std::vector<std::unique_ptr<stage_prefill>> prefills,
                                   prefill_outputs outputs, picture_feeder pictures)
    : runner_(runner),
      span_(prefills.front()->layout().span),
      outputs_(std::move(outputs)),
      pictures_(std::move(pictures)) {
  for (prefill_prompt& each : prompts) {
    sequence& seq = *each.seq;
    seq.rope = rope_layout(seq.tokens);
    const auto first_checkpoint = static_cast<int>(states_.size());
    states_.resize(states_.size() + each.checkpoints.size());
    const int rows = static_cast<int>(seq.tokens.size()) - seq.length;
    prompts_.push_back({std::move(each), rows_, rows, seq.length, seq.applied, first_checkpoint});
    rows_ += rows;
  }
  for (std::unique_ptr<stage_prefill>& prefill : prefills) {
    span_ = std::min(span_, prefill->layout().span);
    stages_.push_back({std::move(prefill)});
  }
}

int prefill_pipeline::progress(const sequence& seq) const {
  const prompt_rows& own = *std::ranges::find(prompts_, &seq, &prefill_prompt::seq);
  return own.first + static_cast<int>(std::int64_t{own.rows} * rows_done() / rows_);
}

/// A batch is one span, so `row` is either 0 or a row of the only prompt.
prefill_span prefill_pipeline::span_from(int row) const {
  prefill_span span;
  for (const prompt_rows& each : prompts_) {
    const int first = each.first + row, rows = std::min(each.rows, rows_from(row));
    span.push_back({each.seq->number(),
                    each.seq->tokens,
                    first,
                    rows,
                    row == 0 ? each.applied : first,
                    {},
                    &each.seq->rope});
    for (int index = each.first_checkpoint; const int position : each.checkpoints) {
      if (position > first && position <= first + rows) span.back().checkpoints.push_back({position, index});
      ++index;
    }
  }
  return span;
}

bool prefill_pipeline::try_begin(std::size_t index) {
  stage_progress& own = stages_[index];
  if (own.next == rows_ || own.output || (index > 0 && !stages_[index - 1].output)) return false;
  own.prefill->begin(span_from(own.next), index > 0 ? std::move(stages_[index - 1].output) : nullptr);
  own.busy = true;
  own.share = 0;
  return true;
}

bool prefill_pipeline::read_outputs(stage_progress& last) {
  const int rows = rows_from(last.next);
  if (outputs_.read) {
    const int position = prompts_.front().first + last.next + rows_read_;
    rows_read_ += outputs_.read({*last.prefill, rows_read_, position, rows - rows_read_});
    if (rows_read_ < rows) return false;
    rows_read_ = 0;
  }
  if (last.next + rows < rows_ || !outputs_.last_logits) return true;
  for (int result = 0; const prompt_rows& each : prompts_)
    last.prefill->run_head(each.first_row + each.rows - 1 - last.next, 1, result++);
  return true;
}

void prefill_pipeline::finish(std::size_t index) {
  stage_progress& own = stages_[index];
  const bool last = index + 1 == stages_.size();
  own.output = own.prefill->end();
  own.busy = false;
  for (auto prompt = prompts_.begin(); const span_part& part : span_from(own.next)) {
    sequence& seq = *prompt++->seq;
    for (const checkpoint_site& each : part.checkpoints) {
      std::shared_ptr<page_buffer>& state = states_[each.index];
      if (!state) state = std::make_shared<page_buffer>(runner_.model().state_bytes);
      own.prefill->save_checkpoint(each.index, state->data() + runner_.stages()[index].state_offset);
      if (last) seq.checkpoints[each.position] = {std::move(state), each.position};
    }
    if (last) seq.length = seq.applied = part.first + part.rows;
  }
  own.next += rows_from(own.next);
}

bool prefill_pipeline::advance() {
  for (std::size_t index = stages_.size(); index-- > 0;) {
    stage_progress& own = stages_[index];
    if (!own.busy && !try_begin(index)) continue;
    const int first = prompts_.front().first + own.next;
    if (index == 0 && pictures_.advance(*own.prefill, first, first + rows_from(own.next))) continue;
    if (own.share < 1) {
      const double before = std::exchange(own.share, own.prefill->advance());
      work_done_ += (own.share - before) * rows_from(own.next);
    }
    if (own.share >= 1 && (&own != &stages_.back() || read_outputs(own))) finish(index);
  }
  return stages_.back().next == rows_;
}

}  // namespace strata::detail
