#include "strata/runtime/teacher_forcer.hpp"

namespace strata::detail {
namespace {

model_runner& cleared(scheduler& idle) {
  idle.forget();
  idle.runner().take_counters();
  return idle.runner();
}

}  // namespace

teacher_forcer::teacher_forcer(scheduler& idle) : runner_(cleared(idle)), text_(runner_), steps_(runner_) {
  text_.restart();
}

void teacher_forcer::guarded(int more_positions, const std::function<void()>& work) {
  try {
    text_.reserve(text_.length + more_positions);
    work();
  } catch (...) {
    runner_.recover();
    throw;
  }
}

void teacher_forcer::read(std::span<const token_id> tokens, const logits_sink& every_row) {
  if (text_.length > 0 && runner_.model().drafter && drafts_.empty()) draft(tokens.front());
  drafts_.clear();
  text_.text.resize(text_.length);
  text_.text.insert(text_.text.end(), tokens.begin(), tokens.end());
  guarded(0, [&] {
    const std::unique_ptr<prefill_pipeline> flow = prefill_pipeline::open(runner_, text_, {}, 0);
    while (!flow->advance(every_row)) {
    }
  });
}

void teacher_forcer::verify(std::span<const token_id> tokens, int kept) {
  drafts_.clear();
  guarded(static_cast<int>(tokens.size()), [&] {
    const window_of window{&text_, tokens};
    steps_.launch({&window, 1}, {});
    steps_.land();
    steps_.commit(text_, 0, kept);
  });
}

void teacher_forcer::draft(token_id next) {
  drafts_.push_back(next);
  const auto depth = static_cast<int>(drafts_.size()) - 1;
  guarded(depth, [&] {
    const window_of window{&text_, drafts_};
    steps_.draft({&window, 1}, depth, {});
  });
}

}  // namespace strata::detail
