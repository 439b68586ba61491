#include "strata/generate/drafter.hpp"

#include <algorithm>
#include <cmath>

namespace strata::detail {
namespace {

constexpr double fading = 0.98;
constexpr double surest_guess = 0.8;  // A guess is not even made unless it would pay at these odds.
constexpr double prior_weight = 4;    // In observations.

/// Now and then a guess is tried whatever it promises, so that a bad estimate does not last.
constexpr int exploration_period = 32;

}  // namespace

repetition find_repetition(std::span<const token_id> text) {
  const auto length = static_cast<int>(text.size());
  repetition best;
  for (int end = length - 1; end >= shortest_match && best.matched < longest_match; --end) {
    int matched = 0;
    while (matched < std::min(end, longest_match) && text[end - 1 - matched] == text[length - 1 - matched])
      ++matched;
    if (matched >= shortest_match && matched > best.matched) best = {matched, text.subspan(end)};
  }
  return best;
}

void window_costs::observe(int rows, double seconds, int tokens) {
  const auto add = [](double& sum, double value) { sum = sum * fading + value; };
  add(count_, 1);
  add(rows_, rows);
  add(rows_squared_, rows * rows);
  add(seconds_, seconds);
  add(product_, rows * seconds);
  add(tokens_, tokens);
}

double window_costs::row_price() const {
  constexpr double first_guess = 0.4;
  if (!(seconds_ > 0)) return first_guess;
  const double token_seconds = seconds_ / tokens_;
  const double spread = rows_squared_ - rows_ * rows_ / count_;
  const double covariance = product_ - rows_ * seconds_ / count_;
  return std::clamp((covariance / token_seconds + prior_weight * first_guess) / (spread + prior_weight), 0.05,
                    1.0);
}

drafter::drafter(model_runner& runner) : runner_(runner) {
  for (std::size_t i = 0; i < by_confidence_.size(); ++i)
    by_confidence_[i] = {prior_weight * (static_cast<double>(i) + 0.5) / by_confidence_.size(), prior_weight};
  for (std::size_t i = 0; i < by_match_.size(); ++i)
    by_match_[i] = {prior_weight * (0.35 + 0.18 * static_cast<double>(i)), prior_weight};
}

std::span<const token_id> drafter::propose(std::span<const token_id> text, int most_rows) {
  window_.assign(1, text.back());
  sources_.clear();
  if (most_rows == 1) return window_;

  repetition repeated = find_repetition(text);
  const double price = costs_.row_price();
  const bool explores = ++proposals_ % exploration_period == 0;
  for (double promise = 1; static_cast<int>(window_.size()) < most_rows;) {
    if (promise * surest_guess < price && !sources_.empty()) break;
    token_id guess = 0;
    record* source = nullptr;
    if (runner_.model().drafter) {
      runner_.draft(window_.back());
      const best_logits& result = runner_.best(0);
      const float confidence = std::exp(result.best[0].logit - result.log_sum);
      guess = result.best[0].token;
      source = &by_confidence_[confidence < 1 ? static_cast<int>(confidence * by_confidence_.size())
                                              : by_confidence_.size() - 1];
    }
    if (!repeated.continuation.empty()) {
      record& lookup = by_match_[std::min(3, static_cast<int>(std::log2(repeated.matched / shortest_match)))];
      if (!source || lookup.rate() > source->rate()) {
        guess = repeated.continuation.front();
        source = &lookup;
      }
      repeated.continuation =
          guess == repeated.continuation.front() ? repeated.continuation.subspan(1) : std::span<token_id>{};
    }
    if (!source) break;
    promise *= source->rate();
    if (promise < price && !(explores && sources_.empty())) break;
    window_.push_back(guess);
    sources_.push_back(source);
  }
  return window_;
}

void drafter::observe(int accepted_rows, double seconds) {
  costs_.observe(static_cast<int>(window_.size()), seconds, accepted_rows);
  for (int draft = 0; draft < std::min(accepted_rows, static_cast<int>(sources_.size())); ++draft) {
    record& source = *sources_[draft];
    source.right = source.right * fading + (draft + 1 < accepted_rows ? 1 : 0);
    source.tried = source.tried * fading + 1;
  }
}

}  // namespace strata::detail
