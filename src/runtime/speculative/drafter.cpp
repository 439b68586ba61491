#include "strata/runtime/speculative/drafter.hpp"

#include <algorithm>
#include <cmath>

namespace strata::detail {
namespace {

constexpr double fading = 0.98;
constexpr double surest_draft = 0.8;  // A guess is not even made unless it would pay at these odds.
constexpr double prior_weight = 4;    // In observations.

double promise_of(const proposal& window) { return window.promises.empty() ? 1 : window.promises.back(); }

}  // namespace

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
  constexpr double first_draft = 0.4;
  if (!(seconds_ > 0)) return first_draft;
  const double token_seconds = seconds_ / tokens_;
  const double spread = rows_squared_ - rows_ * rows_ / count_;
  const double covariance = product_ - rows_ * seconds_ / count_;
  return std::clamp((covariance / token_seconds + prior_weight * first_draft) / (spread + prior_weight), 0.05,
                    1.0);
}

drafter::drafter(model_runner& runner, decode_pipeline& steps) : runner_(runner), steps_(steps) {
  for (std::size_t i = 0; i < by_confidence_.size(); ++i)
    by_confidence_[i] = {prior_weight * (static_cast<double>(i) + 0.5) / by_confidence_.size(), prior_weight};
  for (std::size_t i = 0; i < by_match_.size(); ++i)
    by_match_[i] = {prior_weight * (0.35 + 0.18 * static_cast<double>(i)), prior_weight};
}

bool drafter::extend(proposal& window, const best_logits* drafted, repetition& repeated, double price) {
  std::optional<draft_candidate> best;
  const auto offer = [&](token_id token, acceptance_rate& source) {
    window.offers.push_back({static_cast<int>(window.promises.size()), token, &source});
    if (!best || source.rate() > best->source->rate()) best = window.offers.back();
  };
  if (drafted) {
    // In this order of arguments, a logit that is not a number inspires no confidence.
    const float confidence = std::max(0.0F, std::exp(drafted->best[0].logit - drafted->log_sum));
    offer(drafted->best[0].token,
          by_confidence_[static_cast<int>(std::min(confidence, 0.999F) * by_confidence_.size())]);
  }
  std::span<const token_id>& continuation = repeated.continuation;
  if (!continuation.empty())
    offer(continuation.front(),
          by_match_[std::min(3, static_cast<int>(std::log2(repeated.matched / shortest_match)))]);
  if (!best) return false;

  const double promise = promise_of(window) * best->source->rate();
  if (promise < price) return false;
  window.tokens.push_back(best->token);
  window.promises.push_back(promise);
  const bool goes_on = !continuation.empty() && continuation.front() == best->token;
  continuation = goes_on ? continuation.subspan(1) : std::span<token_id>{};
  return true;
}

void drafter::propose(std::span<proposal> windows, int most_rows, double price,
                      const std::optional<routing::tunable>& routing) {
  const bool drafts = runner_.model().drafter.has_value();
  auto rows = static_cast<int>(windows.size());
  int deepest = max_window_rows;  // No window may be guessed beyond the context.
  std::vector<repetition> repeated;
  for (proposal& each : windows) {
    each.tokens.assign(1, each.text.back());
    repeated.push_back(each.most_rows > 1 && rows < most_rows ? each.repetitions->find(each.text)
                                                              : repetition{});
    deepest = std::min(deepest, runner_.model().context - each.owner->length);
  }

  for (int depth = 0; depth < deepest; ++depth) {
    const auto grows = [&](const proposal& each) {
      return std::ssize(each.promises) == depth && depth + 1 < each.most_rows &&
             (depth == 0 || promise_of(each) * surest_draft >= price);
    };
    // The first guess is made even if it is not wanted, since the draft layer reads the last token by it.
    if (depth > 0 && (rows >= most_rows || std::ranges::none_of(windows, grows))) break;
    std::vector<window_of> so_far;
    for (const proposal& each : windows) so_far.push_back({each.owner, each.tokens});
    if (drafts) steps_.draft(so_far, depth, routing);
    for (int index = 0; index < std::ssize(windows); ++index)
      if (grows(windows[index]) &&
          extend(windows[index], drafts ? &runner_.last().output().best(index) : nullptr, repeated[index],
                 price))
        ++rows;
  }

  for (; rows > most_rows; --rows) {
    proposal& least = *std::ranges::min_element(
        windows, {}, [](const proposal& each) { return each.promises.empty() ? 2 : promise_of(each); });
    least.tokens.pop_back();
    least.promises.pop_back();
  }
}

void drafter::observe(const proposal& window, std::span<const token_id> yielded) {
  for (const auto& [depth, token, source] : window.offers) {
    if (depth >= std::ssize(yielded)) break;
    source->right = source->right * fading + (token == yielded[depth] ? 1 : 0);
    source->tried = source->tried * fading + 1;
  }
}

}  // namespace strata::detail
