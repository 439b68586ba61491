#include "strata/runtime/speculative/drafter.hpp"

#include <algorithm>
#include <cmath>

namespace strata::detail {
namespace {

constexpr double decay = 0.98;
// The draft layer is run for a further token only if that draft would reach the threshold at this acceptance
// rate.
constexpr double best_case_acceptance = 0.8;
constexpr double prior_weight = 4;  // How many observations the initial estimates count as.

double last_probability(const proposal& window) {
  return window.probabilities.empty() ? 1 : window.probabilities.back();
}

}  // namespace

void window_costs::observe(int verified, double seconds, int tokens) {
  // Capped, so that one stall does not make drafts look dear for the next hundred steps.
  if (count_ > 0) seconds = std::min(seconds, 2 * seconds_ * std::max(1 / count_, verified / verified_));
  const auto add = [](double& sum, double value) { sum = sum * decay + value; };
  add(count_, 1);
  add(verified_, verified);
  add(verified_squared_, verified * verified);
  add(seconds_, seconds);
  add(product_, verified * seconds);
  add(tokens_, tokens);
}

double window_costs::draft_threshold() const {
  constexpr double initial_threshold = 0.4;
  if (!(seconds_ > 0)) return initial_threshold;
  const double token_seconds = seconds_ / tokens_;
  const double spread = verified_squared_ - verified_ * verified_ / count_;
  const double covariance = product_ - verified_ * seconds_ / count_;
  // The regression slope in units of the time per generated token, pulled towards the initial threshold while
  // the window sizes have varied little.
  return std::clamp((covariance / token_seconds + prior_weight * initial_threshold) / (spread + prior_weight),
                    0.05, 1.0);
}

drafter::drafter(model_runner& runner, decode_pipeline& pipeline) : runner_(runner), pipeline_(pipeline) {
  for (std::size_t i = 0; i < by_confidence_.size(); ++i)
    by_confidence_[i] = {prior_weight * (static_cast<double>(i) + 0.5) / by_confidence_.size(), prior_weight};
  for (std::size_t i = 0; i < by_match_.size(); ++i)
    by_match_[i] = {prior_weight * (0.35 + 0.18 * static_cast<double>(i)), prior_weight};
}

bool drafter::extend(proposal& window, const best_logits* drafted, repetition& repeated, double threshold) {
  std::optional<draft_candidate> best;
  const auto consider = [&](token_id token, acceptance_rate& source) {
    window.candidates.push_back({static_cast<int>(window.probabilities.size()), token, &source});
    if (!best || source.rate() > best->source->rate()) best = window.candidates.back();
  };
  if (drafted) {
    // With this argument order, `std::max` turns a NaN into a confidence of 0.
    const float confidence = std::max(0.0F, std::exp(drafted->best[0].logit - drafted->log_sum));
    consider(drafted->best[0].token,
             by_confidence_[static_cast<int>(std::min(confidence, 0.999F) * by_confidence_.size())]);
  }
  std::span<const token_id>& continuation = repeated.continuation;
  // A picture's pad tokens repeat, but the model never generates them.
  const std::optional<vision_description>& tower = runner_.model().vision;
  if (tower && !continuation.empty() && continuation.front() == tower->pad_token) continuation = {};
  if (!continuation.empty())
    consider(continuation.front(),
             by_match_[std::min(3, static_cast<int>(std::log2(repeated.matched / shortest_match)))]);
  if (!best) return false;

  const double probability = last_probability(window) * best->source->rate();
  if (probability < threshold) return false;
  window.tokens.push_back(best->token);
  window.probabilities.push_back(probability);
  const bool goes_on = !continuation.empty() && continuation.front() == best->token;
  continuation = goes_on ? continuation.subspan(1) : std::span<token_id>{};
  return true;
}

void drafter::propose(std::span<proposal> windows, int max_tokens, double threshold,
                      const std::optional<routing::tunable>& routing) {
  const bool has_draft_layer = runner_.model().drafter.has_value();
  auto verified = static_cast<int>(windows.size());
  int deepest = max_window_rows;  // Drafts must not go beyond the context.
  std::vector<repetition> repeated;
  for (proposal& each : windows) {
    each.tokens.assign(1, each.text.back());
    repeated.push_back(each.max_tokens > 1 && verified < max_tokens ? each.repetitions->find(each.text)
                                                                    : repetition{});
    deepest = std::min(deepest, runner_.model().context - each.owner->length);
  }

  for (int depth = 0; depth < deepest; ++depth) {
    const auto grows = [&](const proposal& each) {
      return std::ssize(each.probabilities) == depth && depth + 1 < each.max_tokens &&
             (depth == 0 || last_probability(each) * best_case_acceptance >= threshold);
    };
    // Depth 0 runs even if no draft is wanted, because it writes the draft layer's KV entry for the last
    // token.
    if (depth > 0 && (verified >= max_tokens || std::ranges::none_of(windows, grows))) break;
    std::vector<sequence_window> so_far;
    for (const proposal& each : windows) so_far.push_back({each.owner, each.tokens});
    if (has_draft_layer) pipeline_.draft(so_far, depth, routing);
    for (int index = 0; index < std::ssize(windows); ++index)
      if (grows(windows[index]) &&
          extend(windows[index], has_draft_layer ? &runner_.last().output().best(index) : nullptr,
                 repeated[index], threshold))
        ++verified;
  }

  // If the step has too many tokens, drop the least probable drafts.
  for (; verified > max_tokens; --verified) {
    proposal& least = *std::ranges::min_element(windows, {}, [](const proposal& each) {
      return each.probabilities.empty() ? 2 : last_probability(each);
    });
    least.tokens.pop_back();
    least.probabilities.pop_back();
  }
}

void drafter::observe(const proposal& window, std::span<const token_id> sampled) {
  for (const auto& [depth, token, source] : window.candidates) {
    if (depth >= std::ssize(sampled)) break;
    source->accepted = source->accepted * decay + (token == sampled[depth] ? 1 : 0);
    source->trials = source->trials * decay + 1;
  }
}

}  // namespace strata::detail
