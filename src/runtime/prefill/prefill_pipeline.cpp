#include "strata/runtime/prefill/prefill_pipeline.hpp"

#include <algorithm>
#include <utility>

namespace strata::detail {

std::unique_ptr<prefill_pipeline> prefill_pipeline::open(model_runner& runner, sequence& seq,
                                                         std::vector<int> checkpoints, int spare_pages,
                                                         prefill_outputs outputs, picture_feeder pictures) {
  const auto end = static_cast<int>(seq.tokens.size());
  if (!seq.reserve(end)) return nullptr;
  while (true) {
    std::vector<std::unique_ptr<stage_prefill>> prefills;
    for (const stage_plan& planned : runner.plan().stages) {
      auto prefill = runner.stages()[prefills.size()]->open_prefill(
          {end - seq.length, end, static_cast<int>(checkpoints.size()), outputs.scores, pictures.largest()},
          spare_pages * planned.model.page_bytes);
      if (!prefill) break;
      prefills.push_back(std::move(prefill));
    }
    if (prefills.size() == runner.stages().size())
      return std::make_unique<prefill_pipeline>(runner, seq, std::move(checkpoints), std::move(prefills),
                                                std::move(outputs), std::move(pictures));
    if (checkpoints.empty()) return nullptr;
    checkpoints.erase(checkpoints.begin());
  }
}

prefill_pipeline::prefill_pipeline(model_runner& runner, sequence& seq, std::vector<int> checkpoints,
                                   std::vector<std::unique_ptr<stage_prefill>> prefills,
                                   prefill_outputs outputs, picture_feeder pictures)
    : runner_(runner),
      seq_(seq),
      first_(seq.length),
      applied_(seq.applied),
      end_(static_cast<int>(seq.tokens.size())),
      span_(end_ - first_),
      outputs_(std::move(outputs)),
      pictures_(std::move(pictures)),
      checkpoints_(std::move(checkpoints)),
      states_(checkpoints_.size()) {
  for (std::unique_ptr<stage_prefill>& prefill : prefills) {
    span_ = std::min(span_, prefill->layout().span);
    stages_.push_back({std::move(prefill), first_});
  }
  seq.rope = rope_layout(seq.tokens);
}

prefill_span prefill_pipeline::span_from(int first) const {
  prefill_span span{
      seq_.number(), seq_.tokens, first, rows_from(first), first == first_ ? applied_ : first, {},
      &seq_.rope};
  for (int index = 0; index < std::ssize(checkpoints_); ++index)
    if (checkpoints_[index] > first && checkpoints_[index] <= first + span.rows)
      span.checkpoints.push_back({checkpoints_[index], index});
  return span;
}

bool prefill_pipeline::try_begin(std::size_t index) {
  stage_progress& own = stages_[index];
  if (own.next == end_ || own.output || (index > 0 && !stages_[index - 1].output)) return false;
  own.prefill->begin(span_from(own.next), index > 0 ? std::move(stages_[index - 1].output) : nullptr);
  own.busy = true;
  own.share = 0;
  return true;
}

bool prefill_pipeline::read_outputs(stage_progress& last) {
  const int rows = rows_from(last.next);
  if (outputs_.read) {
    rows_read_ += outputs_.read({*last.prefill, rows_read_, last.next + rows_read_, rows - rows_read_});
    if (rows_read_ < rows) return false;
    rows_read_ = 0;
  }
  if (last.next + rows == end_ && outputs_.last_logits) last.prefill->run_head(rows - 1, 1);
  return true;
}

void prefill_pipeline::finish(std::size_t index) {
  stage_progress& own = stages_[index];
  const bool last = index + 1 == stages_.size();
  own.output = own.prefill->end();
  own.busy = false;
  for (const checkpoint_site& each : span_from(own.next).checkpoints) {
    std::shared_ptr<page_buffer>& state = states_[each.index];
    if (!state) state = std::make_shared<page_buffer>(runner_.model().state_bytes);
    own.prefill->save_checkpoint(each.index, state->data() + runner_.stages()[index].state_offset);
    if (last) seq_.checkpoints[each.position] = {std::move(state), each.position};
  }
  own.next += rows_from(own.next);
  if (last) seq_.length = seq_.applied = own.next;
}

bool prefill_pipeline::advance() {
  for (std::size_t index = stages_.size(); index-- > 0;) {
    stage_progress& own = stages_[index];
    if (!own.busy && !try_begin(index)) continue;
    if (index == 0 && pictures_.advance(*own.prefill, own.next, own.next + rows_from(own.next))) continue;
    if (own.share < 1) {
      const double before = std::exchange(own.share, own.prefill->advance());
      work_done_ += (own.share - before) * rows_from(own.next);
    }
    if (own.share >= 1 && (&own != &stages_.back() || read_outputs(own))) finish(index);
  }
  return stages_.back().next == end_;
}

}  // namespace strata::detail
