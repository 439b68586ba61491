#include "strata/runtime/sampling/sampler.hpp"

#include <algorithm>
#include <cmath>

#include "strata/core/fail.hpp"

namespace strata::detail {
namespace {

constexpr float ban = -100;

/// The noise spans less than this, so a token so far below the best, after temperature, cannot win.
constexpr double hopeless_gap = 27;

std::uint64_t scramble(std::uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9U;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EBU;
  return x ^ (x >> 31);
}

/// The greatest of logit + Gumbel noise is a sample from the softmax.
double gumbel(std::uint64_t seed, std::uint64_t position, token_id token) {
  const std::uint64_t stream = scramble(seed + 0x9E3779B97F4A7C15U);
  const std::uint64_t bits = scramble(scramble(stream + position) + static_cast<std::uint64_t>(token));
  return -std::log(-std::log((static_cast<double>(bits >> 32) + 0.5) * 0x1p-32));
}

bool ranks_before(const candidate& a, const candidate& b) {
  return a.logit != b.logit ? a.logit > b.logit : a.token < b.token;
}

void require_within(std::string_view name, double value, double least, double most) {
  if (!(value >= least && value <= most))
    fail<usage_error>("{} is {}; give a value from {} to {}", name, value, least, most);
}

}  // namespace

sampler::sampler(sampling_options options, int vocabulary, std::size_t prompt_length)
    : options_(std::move(options)),
      vocabulary_(vocabulary),
      prompt_length_(prompt_length),
      only_lowers_(
          options_.repetition_penalty >= 1 && options_.presence_penalty >= 0 &&
          options_.frequency_penalty >= 0 &&
          std::ranges::all_of(options_.logit_bias, [](const auto& entry) { return entry.second <= 0; })) {
  require_within("the temperature", options_.temperature, 0, 100);
  require_within("top-k", options_.top_k, 0, 1 << 30);
  require_within("top-p", options_.top_p, 0, 1);
  require_within("min-p", options_.min_p, 0, 1);
  require_within("the repetition penalty", options_.repetition_penalty, 0.01, 100);
  require_within("the presence penalty", options_.presence_penalty, -100, 100);
  require_within("the frequency penalty", options_.frequency_penalty, -100, 100);
  require_within("the penalty window", options_.penalty_window, 0, 1 << 30);
  for (const auto& [token, bias] : options_.logit_bias) {
    require_within("a token in the logit bias", token, 0, vocabulary - 1);
    require_within("a logit bias", std::max(bias, ban), ban, 100);
  }
  if (std::ranges::count_if(options_.logit_bias, [](const auto& entry) { return entry.second <= ban; }) ==
      vocabulary)
    fail<usage_error>("the logit bias bans every token; leave at least one");
  if (options_.temperature == 0) options_.top_k = 1;
}

std::optional<token_id> sampler::sample(const best_logits& row, std::span<const token_id> before,
                                        token_constraint* constraint) {
  if (!only_lowers_ || !std::isfinite(row.best[0].logit)) return std::nullopt;
  candidates_.assign(row.best, row.best + std::min(max_candidates, vocabulary_));
  const float unlisted = candidates_.back().logit;  // No other token has more.
  adjust(before, [&](token_id token) {
    const auto found = std::ranges::find(candidates_, token, &candidate::token);
    return found == candidates_.end() ? nullptr : &found->logit;
  });
  std::ranges::sort(candidates_, ranks_before);

  int kept = 0;
  for (const candidate each : candidates_) {
    if (!(each.logit > unlisted) || (kept > 0 && kept == options_.top_k)) break;
    if (!constraint || constraint->allows(each.token)) candidates_[kept++] = each;
  }
  if (kept == 0 || (kept != options_.top_k && unlisted > hopeless_beside(candidates_.front().logit)))
    return std::nullopt;
  candidates_.resize(kept);
  return choose(before.size());
}

token_id sampler::sample(std::span<const float> logits, std::span<const token_id> before,
                         token_constraint* constraint) {
  logits_.assign(logits.begin(), logits.end());
  adjust(before, [&](token_id token) { return &logits_[token]; });
  allowed_.assign(logits.size(), 1);
  if (constraint) constraint->restrict(allowed_);

  candidates_.clear();
  float hopeless = -std::numeric_limits<float>::infinity();
  for (token_id token = 0; token < vocabulary_; ++token) {
    if (allowed_[token] == 0 || !(logits_[token] > hopeless)) continue;
    candidates_.push_back({logits_[token], token});
    hopeless = std::max(hopeless, hopeless_beside(logits_[token]));
  }
  if (candidates_.empty() && std::ranges::any_of(logits, [](float logit) { return std::isfinite(logit); }))
    fail<usage_error>("the logit bias bans every token that the reply's format allows; ban fewer");
  return choose(before.size());
}

float sampler::hopeless_beside(float best) const {
  // Rounding cannot make up the margin.
  return best - static_cast<float>(hopeless_gap) * options_.temperature * 1.01F -
         1e-3F * (1 + std::abs(best));
}

void sampler::adjust(std::span<const token_id> before, const std::function<float*(token_id)>& find) const {
  for (const auto& [token, bias] : options_.logit_bias)
    if (float* logit = find(token)) *logit += bias <= ban ? -std::numeric_limits<float>::infinity() : bias;
  if (options_.repetition_penalty == 1 && options_.presence_penalty == 0 && options_.frequency_penalty == 0)
    return;
  std::map<token_id, int> uses_in_reply;  // 0 for a token that only the prompt has.
  const std::size_t window = std::min<std::size_t>(before.size(), options_.penalty_window);
  for (std::size_t at = before.size() - window; at < before.size(); ++at)
    uses_in_reply[before[at]] += at >= prompt_length_ ? 1 : 0;
  for (const auto& [token, count] : uses_in_reply) {
    float* logit = find(token);
    if (!logit) continue;
    *logit = *logit > 0 ? *logit / options_.repetition_penalty : *logit * options_.repetition_penalty;
    if (count > 0)
      *logit -= options_.presence_penalty + options_.frequency_penalty * static_cast<float>(count);
  }
}

token_id sampler::choose(std::size_t position) {
  const candidate best =
      candidates_.empty() ? candidate{NAN, 0} : *std::ranges::min_element(candidates_, ranks_before);
  if (!std::isfinite(best.logit))
    fail("the model's logits are not numbers; its file is damaged, so fetch it again");
  if (options_.top_k == 1) return best.token;

  const auto score = [&](const candidate& c) {
    return static_cast<double>(c.logit - best.logit) / options_.temperature;
  };
  std::erase_if(candidates_, [&](const candidate& c) { return !(score(c) > -hopeless_gap); });
  if (options_.top_k > 0 || options_.top_p < 1) {
    const std::size_t kept =
        std::min<std::size_t>(candidates_.size(), options_.top_k > 0 ? options_.top_k : vocabulary_);
    std::ranges::partial_sort(candidates_, candidates_.begin() + static_cast<std::ptrdiff_t>(kept),
                              ranks_before);
    candidates_.resize(kept);
  }
  if (options_.top_p < 1) {
    double mass = 0;
    for (const candidate& c : candidates_) mass += std::exp(score(c));
    std::size_t kept = 0;
    for (double taken = 0; kept < candidates_.size() && (kept == 0 || taken < options_.top_p * mass); ++kept)
      taken += std::exp(score(candidates_[kept]));
    candidates_.resize(kept);
  }

  const double least = std::log(options_.min_p);
  token_id winner = best.token;
  double highest = -std::numeric_limits<double>::infinity();
  for (const candidate& c : candidates_) {
    const double noisy = score(c) < least ? highest : score(c) + gumbel(options_.seed, position, c.token);
    if (noisy <= highest) continue;
    highest = noisy;
    winner = c.token;
  }
  return winner;
}

}  // namespace strata::detail
