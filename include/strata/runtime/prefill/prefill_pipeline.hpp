#pragma once

#include "strata/runtime/sequence.hpp"

namespace strata::detail {

/// Hears one row of logits.
using logits_sink = std::function<void(std::span<const float>)>;

/// One prompt on its way through the stages, which work on different spans at once. It goes a little at a
/// time, so that steps and other prompts can come between. No step may be running while it is called.
///
/// The sequence commits each span as it ends. If this goes in mid-span, only the sequence's checkpoints and
/// its committed pages are of any use.
class prefill_pipeline {
 public:
  /// Reads the sequence's text from its committed length on, and gives it a checkpoint at as many of the last
  /// `cuts` as memory allows. Null if memory is lent to another prompt, or leaves no `spare_pages`.
  static std::unique_ptr<prefill_pipeline> open(model_runner& runner, sequence& seq,
                                                std::vector<int> checkpoints, int spare_pages);

  prefill_pipeline(model_runner& runner, sequence& seq, std::vector<int> checkpoints,
                   std::vector<std::unique_ptr<stage_prefill>> prefills);

  /// Takes a chunk through a layer on each stage. When it returns true, the last row is result 0.
  /// `every_row`, if not empty, hears all rows in turn.
  bool advance(const logits_sink& on_logits = {});

  /// The tokens before it, and its own by the share of their work that is done.
  int progress() const { return first_ + static_cast<int>(work_done_ / static_cast<double>(stages_.size())); }
  int tokens_left() const { return end_ - progress(); }

 private:
  struct stage_progress {
    std::unique_ptr<stage_prefill> prefill;
    int next = 0;  ///< The first position of the span that it has, or takes next.
    bool busy = false;
    double share = 0;
    handover output;  ///< For the next lane.
  };

  int rows_from(int first) const { return std::min(span_, end_ - first); }
  prefill_span span_from(int first) const;
  bool try_begin(std::size_t index);
  void run_heads(stage_progress& last, const logits_sink& on_logits);
  void finish(std::size_t index);

  model_runner& runner_;
  sequence& seq_;
  int first_, applied_, end_, span_;
  std::vector<int> checkpoints_;
  std::vector<std::shared_ptr<page_buffer>> states_;  ///< At each cut.
  std::vector<stage_progress> stages_;
  double work_done_ = 0;  ///< In rows through stages.
};

}  // namespace strata::detail
