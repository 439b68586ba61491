#pragma once

#include <algorithm>

#include "strata/experts/guesses.hpp"
#include "strata/experts/ladder.hpp"

namespace strata::detail {

enum class forecast_kind {
  fresh,
  past_step,   ///< No layer comes soon enough to foresee the first ones, so their last logits stand in.
  past_draft,  ///< A draft does without what RAM lacks, and may have it the next time.
};

/// Keeps the drive busy in decode, with the experts that RAM lacks and the coming layers are likeliest to
/// pick. A wrong guess is not all waste, since an expert that is nearly picked now is often picked soon.
template <backend Backend>
class forecast_reader {
 public:
  explicit forecast_reader(expert_ladder<Backend>& ladder) : ladder_(ladder) {}

  /// The layer's picks are known, so it is too late for its guesses.
  void note_post(int bank) { forget(bank); }

  /// Takes a layer's forecast, if it is not empty, in place of any earlier one.
  void consider(int bank, std::span<const float> forecast, forecast_kind kind) {
    if (forecast.empty()) return;
    forget(bank);
    const auto [least_odds, urgency] = terms[static_cast<int>(kind)];
    const std::size_t before = guesses_.size();
    for (const int expert :
         guesser_.from_forecast(ladder_.cache, bank, ladder_.catalogue[bank].shape, forecast)) {
      if (guesser_.odds(expert) < least_odds) break;
      if (!ladder_.in_ram(bank, expert))
        guesses_.push_back({{bank, expert}, urgency * guesser_.odds(expert)});
    }
    if (guesses_.size() == before) return;
    ladder_.rank(bank);
    changed_ = true;
  }

  /// Hands the guesses to storage.
  void read() {
    if (!std::exchange(changed_, false)) return;
    std::ranges::sort(guesses_, std::greater{}, &guess::urgency);
    ids_.clear();
    for (const guess& one : guesses_) ids_.push_back(one.id);
    ladder_.anticipate(ids_, read_purpose::decode);
  }

  /// Takes them back until the next `read`.
  void pause() {
    if (!ids_.empty()) ladder_.anticipate({}, read_purpose::decode);
    ids_.clear();
    changed_ = true;
  }

 private:
  /// For each `forecast_kind`: the least odds that are worth a read, and a factor for its place in the queue.
  static constexpr std::pair<float, float> terms[] = {{0.22F, 1}, {0.1F, 0.4F}, {0.5F, 0.1F}};

  struct guess {
    expert_id id;
    float urgency;
  };

  void forget(int bank) {
    if (std::erase_if(guesses_, [&](const guess& one) { return one.id.layer == bank; }) > 0) changed_ = true;
  }

  expert_ladder<Backend>& ladder_;
  miss_guesser guesser_;
  std::vector<guess> guesses_;
  std::vector<expert_id> ids_;
  bool changed_ = false;
};

}  // namespace strata::detail
