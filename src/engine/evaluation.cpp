#include "strata/evaluation.hpp"

#include <algorithm>
#include <cmath>

#include "strata/core/fail.hpp"

namespace strata {
namespace {

using detail::fail;

std::vector<float> log_softmax(std::span<const float> logits) {
  const float greatest = *std::ranges::max_element(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - greatest);
  const float log_sum = greatest + static_cast<float>(std::log(sum));
  std::vector<float> result(logits.begin(), logits.end());
  for (float& value : result) value -= log_sum;
  return result;
}

double kl_divergence(std::span<const float> expected, std::span<const float> actual) {
  double sum = 0;
  for (std::size_t i = 0; i < expected.size(); ++i)
    if (const float probability = std::exp(expected[i]); probability > 0)
      sum += probability * (expected[i] - actual[i]);
  return sum;
}

std::ptrdiff_t best_of(std::span<const float> row) { return std::ranges::max_element(row) - row.begin(); }

/// Scores `text` through the decode path, and calls `listen` with each position and its next-token
/// log-probabilities.
text_score evaluate(any_engine& engine, std::span<const token_id> text,
                    const std::function<void(std::size_t, std::vector<float>)>& listen) {
  if (text.size() < 2) fail<usage_error>("the text is too short to score; give at least two tokens");
  // The last token is only a target, so the engine never checks it.
  if (text.back() < 0 || text.back() >= engine.vocabulary_size())
    fail<usage_error>("token {} is not in the vocabulary; give ids from 0 to {}", text.back(),
                      engine.vocabulary_size() - 1);
  std::size_t rows = 0;
  double negative_log_likelihood = 0;
  const auto on_row = [&](std::span<const float> logits) {
    std::vector<float> row = log_softmax(logits);
    negative_log_likelihood -= row[text[rows + 1]];
    listen(rows++, std::move(row));
  };
  const pick_counts selections =
      engine.logits(text.first(text.size() - 1), logits_path::decode, on_row).decode;
  const auto count = static_cast<double>(rows);
  return {.perplexity = std::exp(negative_log_likelihood / count),
          .misses_per_token =
              static_cast<double>(selections.total() - selections.cache - selections.skipped) / count};
}

}  // namespace

text_score score_text(any_engine& engine, std::span<const token_id> text) {
  return evaluate(engine, text, [](std::size_t /*index*/, const std::vector<float>& /*row*/) {});
}

baseline::baseline(any_engine& exact, std::span<const token_id> text) : text_(text.begin(), text.end()) {
  score_ = evaluate(exact, text,
                    [&](std::size_t /*index*/, std::vector<float> row) { rows_.push_back(std::move(row)); });
}

text_comparison baseline::compare(any_engine& other) const {
  if (other.vocabulary_size() != std::ssize(rows_.front()))
    fail<usage_error>(
        "the engines have vocabularies of {} and {} tokens; compare two engines of the same model",
        rows_.front().size(), other.vocabulary_size());
  text_comparison result;
  result.score = evaluate(other, text_, [&](std::size_t index, const std::vector<float>& row) {
    const double kl = kl_divergence(rows_[index], row);
    result.mean_kl += kl;
    result.max_kl = std::max(result.max_kl, kl);
    result.top1_agreement += best_of(rows_[index]) == best_of(row) ? 1 : 0;
  });
  result.mean_kl /= static_cast<double>(rows_.size());
  result.top1_agreement /= static_cast<double>(rows_.size());
  return result;
}

}  // namespace strata
