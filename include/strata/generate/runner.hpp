#pragma once

#include "strata/generate/model_runner.hpp"
#include "strata/generate/prompt_reader.hpp"
#include "strata/generate/stepper.hpp"

namespace strata::detail {

/// The `model_runner` of one back end. It keeps the sequence's books; prompts and steps do the work.
template <backend Backend>
class runner final : public model_runner {
 public:
  runner(planned_model<Backend> planned, storage_factory storage, router<Backend> route)
      : loaded_(std::move(planned), storage, std::move(route)), prompts_(loaded_), steps_(loaded_) {}

  const model_description& model() const override { return loaded_.model; }
  const memory_plan& plan() const override { return loaded_.plan; }
  engine_counters& counters() override { return loaded_.counters; }
  std::span<const token_id> history() const override { return std::span(text_.tokens).first(committed_); }

  void rewind(int length) override {
    if (length >= committed_) return;
    const bool only_pages = model().state_bytes == 0 && !model().drafter;
    if (length > 0 && only_pages) {
      committed_ = text_.applied = length;
    } else {
      restart();
    }
  }

  void read(std::span<const token_id> tokens, const logits_sink& every_row) override {
    guarded([&] {
      append(tokens);
      const auto hand_on = [&](int rows) {
        for (int row = 0; row < rows; ++row) every_row(logits(row));
      };
      prompts_.read(text_, committed_, every_row ? hand_on : std::function<void(int)>{});
      committed_ = text_.length();
    });
  }

  void verify(std::span<const token_id> tokens) override {
    guarded([&] {
      append(tokens);
      loaded_.grow_pages(text_.length());
      steps_.run_trunk(text_.tokens, static_cast<int>(tokens.size()), text_.applied);
      text_.applied = committed_;
    });
  }

  void commit(int rows) override {
    committed_ += rows;
    text_.undrafted = model().drafter ? rows : 0;
  }

  void draft(token_id next) override {
    guarded([&] { run_drafter(next); });
  }

  const best_logits& best(int row) const override { return loaded_.pinned.best[row]; }

  std::span<const float> logits(int row) override {
    Backend& device = *loaded_.device;
    const std::size_t count = model().shape.vocabulary;
    device.copy(queue::compute, loaded_.pinned.logits, loaded_.step.logits + row * count,
                sizeof(float) * count);
    device.wait(device.mark(queue::compute));
    return {loaded_.pinned.logits, count};
  }

  void start_profile() override {
    if constexpr (profiles) loaded_.device->start_profile();
  }

  std::vector<std::pair<std::string, double>> finish_profile() override {
    if constexpr (profiles) return loaded_.device->finish_profile();
    return {};
  }

 private:
  static constexpr bool profiles = requires(Backend& device) { device.start_profile(); };

  /// Puts tokens after the committed ones, once the draft layer has seen all of those.
  void append(std::span<const token_id> tokens) {
    if (text_.undrafted > 0) run_drafter(tokens.front());
    steps_.make_guessable(tokens);
    text_.tokens.resize(committed_);
    text_.tokens.insert(text_.tokens.end(), tokens.begin(), tokens.end());
  }

  void run_drafter(token_id next) {
    std::vector<token_id> following;
    if (text_.undrafted > 0) {
      next_draft_position_ = committed_ - std::exchange(text_.undrafted, 0);
      following.assign(text_.tokens.begin() + next_draft_position_ + 1, text_.tokens.begin() + committed_);
    }
    following.push_back(next);
    const int position = next_draft_position_;
    next_draft_position_ += static_cast<int>(following.size());
    loaded_.grow_pages(next_draft_position_);
    steps_.run_drafter(following, position);
  }

  void restart() {
    text_ = {};
    committed_ = 0;
    loaded_.device->clear(loaded_.step.state, model().state_bytes);
  }

  /// After a failure, copies may have been cut short and layers may disagree on what they have seen.
  void guarded(const auto& work) {
    try {
      work();
    } catch (...) {
      steps_.abandon();
      loaded_.finish_queues();
      if (!plan().complete) loaded_.cache.clear();
      restart();
      throw;
    }
  }

  loaded_model<Backend> loaded_;
  prompt_reader<Backend> prompts_;
  stepper<Backend> steps_;
  sequence text_;  ///< The committed tokens, then those of the last window.
  int committed_ = 0;
  int next_draft_position_ = 0;
};

}  // namespace strata::detail
