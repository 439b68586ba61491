#include "strata/experts/forecast_reader.hpp"

#include <algorithm>

namespace strata::detail {
namespace {

/// Between steps the tables' rows must find the drive free, so it rests from so many layers before the end.
constexpr int resting_layers = 3;

}  // namespace

void forecast_reader::follow(int bank, int rows) {
  constexpr trust fresh{0.22F, 1}, past_step{0.1F, 0.4F}, past_draft{0.5F, 0.1F};
  const int banks = logits_.trunk_banks;
  // A draft does without what RAM lacks, and may have it the next time.
  if (bank == banks) return consider(bank, logits_.own(bank, rows), past_draft);

  forget(bank);
  for (int index = 0; index < max_forecasts; ++index)
    consider(bank + forecast_distances[index], logits_.forecast(bank, rows, index), fresh);
  // No layer comes soon enough to foresee the first ones, so this step's logits stand for the next step's.
  if (const int early = bank + forecast_distances[max_forecasts - 1] - banks; early >= 0 && early < bank)
    consider(early, logits_.own(early, rows), past_step);
  hand_over(bank >= std::max(1, banks - resting_layers));
}

/// Takes a forecast, if it is not empty, in place of the bank's last.
void forecast_reader::consider(int bank, std::span<const float> forecast, trust terms) {
  if (forecast.empty()) return;
  forget(bank);
  const std::size_t before = guesses_.size();
  for (const int expert : guesser_.from_forecast(cache_, bank, logits_.shape, forecast)) {
    const float odds = guesser_.odds(expert);
    if (odds < terms.least_odds) break;
    if (!storage_.ready({bank, expert})) guesses_.push_back({{bank, expert}, terms.weight * odds});
  }
  if (guesses_.size() > before) storage_.rank(bank, cache_.worth_in_ram(bank));
}

void forecast_reader::forget(int bank) {
  std::erase_if(guesses_, [&](const guess& one) { return one.id.layer == bank; });
}

void forecast_reader::hand_over(bool resting) {
  if (!resting) std::ranges::stable_sort(guesses_, std::greater{}, &guess::urgency);
  const std::span<const guess> wanted(guesses_.data(), resting ? 0 : guesses_.size());
  if (std::ranges::equal(wanted, handed_, {}, &guess::id)) return;
  handed_.clear();
  for (const guess& one : wanted) handed_.push_back(one.id);
  storage_.anticipate(handed_, read_purpose::decode);
}

}  // namespace strata::detail
