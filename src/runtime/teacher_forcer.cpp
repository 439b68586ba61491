#include "strata/runtime/teacher_forcer.hpp"

namespace strata::detail {
namespace {

model_runner& cleared(scheduler& idle) {
  check_has_head(idle.runner().model());
  idle.forget();
  idle.runner().take_counters();
  return idle.runner();
}

}  // namespace

teacher_forcer::teacher_forcer(scheduler& idle) : runner_(cleared(idle)), seq_(runner_), pipeline_(runner_) {
  seq_.restart();
}

void teacher_forcer::guarded(int more_positions, const std::function<void()>& work) {
  try {
    seq_.reserve(seq_.length + more_positions);
    work();
  } catch (...) {
    runner_.recover();
    throw;
  }
}

void teacher_forcer::prefill(std::span<const token_id> tokens, const logits_sink& on_logits,
                             std::span<const prompt_image> images) {
  if (seq_.length > 0 && runner_.model().drafter && drafts_.empty()) draft(tokens.front());
  drafts_.clear();
  seq_.tokens.resize(seq_.length);
  seq_.tokens.insert(seq_.tokens.end(), tokens.begin(), tokens.end());
  prefill_outputs outputs;
  if (on_logits)
    outputs.read = [&](const finished_rows& rows) {
      const int count = std::min({rows.count, max_window_rows, rows.prefill.layout().chunk});
      rows.prefill.run_head(rows.row, count, 0);
      for (int row = 0; row < count; ++row) on_logits(logits(row));
      return count;
    };
  guarded(0, [&] {
    const std::unique_ptr<prefill_pipeline> prompt = prefill_pipeline::open(
        runner_, {{&seq_}}, 0, outputs, {images, seq_.length, static_cast<int>(seq_.tokens.size())});
    while (!prompt->advance()) {
    }
  });
}

void teacher_forcer::verify(std::span<const token_id> tokens, int kept) {
  drafts_.clear();
  guarded(static_cast<int>(tokens.size()), [&] {
    const sequence_window window{&seq_, tokens};
    pipeline_.launch({&window, 1}, {});
    pipeline_.finish_oldest();
    pipeline_.commit(seq_, 0, kept);
  });
}

void teacher_forcer::draft(token_id next) {
  drafts_.push_back(next);
  const auto depth = static_cast<int>(drafts_.size()) - 1;
  guarded(depth, [&] {
    const sequence_window window{&seq_, drafts_};
    pipeline_.draft({&window, 1}, depth, {});
  });
}

}  // namespace strata::detail
