#include "strata/runtime/sampling/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "strata/core/fail.hpp"
#include "strata/runtime/sampling/dry.hpp"
#include "strata/runtime/sampling/filter_chain.hpp"

namespace strata::detail {
namespace {

constexpr float ban = -100;

/// A token whose logit is so far below the best, after temperature, is never sampled. Its probability would
/// be under 2e-12.
constexpr float widest_gap = 27;

[[noreturn]] void refuse_damaged_logits() {
  fail("the model's logits are not numbers; its file is damaged, so fetch it again");
}

void require_within(std::string_view name, double value, double least, double most) {
  if (!(value >= least && value <= most))
    fail<usage_error>("{} is {}; give a value from {} to {}", name, value, least, most);
}

/// Copies `logits`, with minus infinity for each token that is not `allowed`.
void copy_allowed(std::span<const float> logits, std::span<const std::uint8_t> allowed, float* out) {
  constexpr float banned = -std::numeric_limits<float>::infinity();
  constexpr std::size_t run = 64;  // A loop of a fixed length over a local array is vectorised.
  std::size_t at = 0;
  for (float part[run]; at + run <= logits.size(); at += run) {
    std::memcpy(part, &logits[at], sizeof part);
    for (std::size_t i = 0; i < run; ++i) part[i] = allowed[at + i] != 0 ? part[i] : banned;
    std::memcpy(out + at, part, sizeof part);
  }
  for (; at < logits.size(); ++at) out[at] = allowed[at] != 0 ? logits[at] : banned;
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
  require_within("typical-p", options_.typical_p, 0, 1);
  require_within("the XTC probability", options_.xtc_probability, 0, 1);
  require_within("the XTC threshold", options_.xtc_threshold, 0, 1);
  require_within("the DRY multiplier", options_.dry_multiplier, 0, 100);
  require_within("the DRY base", options_.dry_base, 1, 100);
  require_within("the DRY allowed length", options_.dry_allowed_length, 0, 1 << 30);
  require_within("the DRY window", options_.dry_window, 0, 1 << 30);
  std::erase(options_.dry_breakers, std::vector<token_id>());
  std::ranges::sort(options_.dry_breakers);
  for (const auto& [token, bias] : options_.logit_bias) {
    require_within("a token in the logit bias", token, 0, vocabulary - 1);
    require_within("a logit bias", std::max(bias, ban), ban, 100);
  }
  if (std::ranges::count_if(options_.logit_bias, [](const auto& entry) { return entry.second <= ban; }) ==
      vocabulary)
    fail<usage_error>("the logit bias bans every token; leave at least one");
  if (options_.top_k >= vocabulary) options_.top_k = 0;
  if (options_.temperature == 0 && !needs_filter_chain(options_)) options_.top_k = 1;
}

std::optional<token_id> sampler::sample(const best_logits& row, std::span<const token_id> before,
                                        token_constraint* constraint) {
  if (!only_lowers_ || !std::isfinite(row.best[0].logit)) return std::nullopt;
  const std::span listed(row.best, std::min(max_candidates, vocabulary_));
  candidates_.assign(listed.begin(), listed.end());
  const float unlisted = listed.back().logit;  // No other token has more.
  token_filter may_be_listed;
  for (const candidate& each : listed) may_be_listed.set(each.token % may_be_listed.size());
  adjust(before, may_be_listed, [&](token_id token) {
    const auto found = std::ranges::find(candidates_, token, &candidate::token);
    return found == candidates_.end() ? nullptr : &found->logit;
  });
  std::ranges::sort(candidates_, ranks_before);

  int kept = 0;
  for (const candidate each : candidates_) {
    if (!(each.logit > unlisted) || (kept > 0 && kept == options_.top_k)) break;
    if (!constraint || constraint->allows(each.token)) candidates_[kept++] = each;
  }
  if (kept == 0) return std::nullopt;
  candidates_.resize(kept);
  const sampling_noise noise(options_.seed, before.size());
  if (kept == options_.top_k || unlisted < least_beside(candidates_.front().logit))
    return sample_candidates(noise);
  return needs_filter_chain(options_) ? std::nullopt : sample_first_candidates(listed, row.log_sum, noise);
}

token_id sampler::sample(std::span<const float> logits, std::span<const token_id> before,
                         token_constraint* constraint, const best_logits* found) {
  const std::span<const float> changed = adjusted(logits, before, constraint);
  const bool has_top_k = options_.top_k > 0 || needs_filter_chain(options_);
  const logit_row row = [&] {
    if (!found || !only_lowers_ || has_top_k) return logit_row(changed);
    return changed.data() == logits.data() ? logit_row(logits, *found) : logit_row(changed, found->log_sum);
  }();
  if (!std::isfinite(row.best().logit)) {
    if (row.best().logit > 0 || !std::isfinite(logit_row(logits).best().logit)) refuse_damaged_logits();
    fail<usage_error>("the logit bias bans every token that the reply's format allows; ban fewer");
  }
  const sampling_noise noise(options_.seed, before.size());
  if (!has_top_k) return sample_row(row, noise);
  row.gather_best(options_.top_k > 0 ? options_.top_k : vocabulary_, least_beside(row.best().logit),
                  candidates_);
  return sample_candidates(noise);
}

bool sampler::has_penalties() const {
  return options_.repetition_penalty != 1 || options_.presence_penalty != 0 ||
         options_.frequency_penalty != 0;
}

std::span<const float> sampler::adjusted(std::span<const float> logits, std::span<const token_id> before,
                                         token_constraint* constraint) {
  if (constraint) {
    allowed_.assign(logits.size(), 1);
    constraint->restrict(allowed_);
  }
  // A constraint that only limits the thinking allows every token.
  if (constraint && std::memchr(allowed_.data(), 0, allowed_.size()) != nullptr) {
    logits_.resize(logits.size());
    copy_allowed(logits, allowed_, logits_.data());
  } else if (has_penalties() || options_.dry_multiplier > 0 || !options_.logit_bias.empty()) {
    logits_.assign(logits.begin(), logits.end());
  } else {
    return logits;
  }
  adjust(before, ~token_filter(), [&](token_id token) { return &logits_[token]; });
  return logits_;
}

float sampler::least_beside(float best) const {
  // The filter chain weighs the tokens before the temperature applies.
  return best - widest_gap * std::max(options_.temperature, needs_filter_chain(options_) ? 1.0F : 0.0F);
}

float sampler::floor_beside(float best) const {
  return best + std::max(-widest_gap, std::log(options_.min_p)) * options_.temperature;
}

void sampler::adjust(std::span<const token_id> before, const token_filter& may_matter,
                     const std::function<float*(token_id)>& find) {
  for (const auto& [token, bias] : options_.logit_bias)
    if (float* logit = find(token)) *logit += bias <= ban ? -std::numeric_limits<float>::infinity() : bias;
  const std::size_t reply = before.size() - std::min(before.size(), prompt_length_);
  const std::size_t counted = options_.repetition_penalty != 1 ? before.size() : has_penalties() ? reply : 0;
  const std::size_t window = std::min<std::size_t>(counted, options_.penalty_window);
  if (window > 0) uses_.resize(vocabulary_);
  std::vector<token_id> seen;
  for (std::size_t at = before.size() - window; at < before.size(); ++at) {
    const token_id token = before[at];
    if (!may_matter[token % may_matter.size()]) continue;
    if (uses_[token] == 0) seen.push_back(token);
    uses_[token] = std::max(uses_[token], 1) + (at >= prompt_length_ ? 1 : 0);
  }
  for (const token_id token : seen) {
    const int count = std::exchange(uses_[token], 0) - 1;
    float* logit = find(token);
    if (!logit) continue;
    *logit = *logit > 0 ? *logit / options_.repetition_penalty : *logit * options_.repetition_penalty;
    if (count > 0)
      *logit -= options_.presence_penalty + options_.frequency_penalty * static_cast<float>(count);
  }
  if (options_.dry_multiplier == 0) return;
  for (const auto& [token, penalty] : dry_penalties(options_, before))
    if (float* logit = find(token)) *logit -= penalty;
}

token_id sampler::sample_candidates(const sampling_noise& noise) {
  const auto kept =
      std::min<std::ptrdiff_t>(std::ssize(candidates_), options_.top_k > 0 ? options_.top_k : vocabulary_);
  std::ranges::nth_element(candidates_, candidates_.begin() + kept, ranks_before);
  candidates_.resize(kept);
  if (needs_filter_chain(options_)) {
    const float least = least_beside(std::ranges::min(candidates_, ranks_before).logit);
    std::erase_if(candidates_, [&](const candidate& c) { return c.logit < least; });
    return sample_filter_chain(candidates_, options_, noise);
  }
  std::ranges::sort(candidates_, ranks_before);
  return kept == 1 ? candidates_.front().token : draw_candidate(weight_of_candidates(), noise).winner;
}

double sampler::score_of(float logit) const {
  return static_cast<double>(logit - candidates_.front().logit) / options_.temperature;
}

double sampler::weight_of_candidates() const {
  double total = 0;
  for (const candidate& c : candidates_) total += std::exp(score_of(c.logit));
  return total;
}

sampler::draw sampler::draw_candidate(double total, const sampling_noise& noise) const {
  const candidate best = candidates_.front();
  const float floor = floor_beside(best.logit);
  draw result{best.token, noise.of_token(best.token), 0, false};
  double weight = 1;
  const auto fills_top_p = [&] { return options_.top_p < 1 && weight >= options_.top_p * total; };
  for (const candidate& c : std::span(candidates_).subspan(1)) {
    if (c.logit < floor || fills_top_p()) break;
    if (const double noisy = score_of(c.logit) + noise.of_token(c.token); noisy > result.noisy_score)
      result = {c.token, noisy, weight, false};
    weight += std::exp(score_of(c.logit));
  }
  result.fills_top_p = fills_top_p();
  return result;
}

std::optional<token_id> sampler::sample_first_candidates(std::span<const candidate> listed, float log_sum,
                                                         const sampling_noise& noise) const {
  // The other tokens weigh at most as much as `others` tokens at the last listed logit.
  const float unlisted = listed.back().logit;
  double others =
      (options_.top_k > 0 ? options_.top_k : vocabulary_) - static_cast<double>(candidates_.size());
  if (options_.temperature <= 1) {
    // The softmax's sum gives a tighter bound. A listed token that is no candidate counts as one such token.
    double by_sum = std::exp(double{log_sum} - unlisted) * (1 + sum_tolerance) +
                    static_cast<double>(listed.size() - candidates_.size());
    for (const candidate& each : listed) by_sum -= std::exp(double{each.logit} - unlisted);
    if (by_sum >= 0) others = std::min(others, by_sum);
  }
  const double least_total = weight_of_candidates();
  const double most_total = least_total + others * std::exp(score_of(unlisted));

  // The greater the total, the more tokens top-p keeps. So a winner at the greatest total, if top-p keeps it
  // at the least, is the winner at any total between.
  const draw drawn = draw_candidate(most_total * (1 + sum_tolerance), noise);
  const bool is_kept = options_.top_p >= 1 || drawn.weight_before == 0 ||
                       drawn.weight_before < options_.top_p * least_total * (1 - sum_tolerance);
  const bool beats_others = drawn.fills_top_p || unlisted < floor_beside(candidates_.front().logit) ||
                            score_of(unlisted) + noise.of_all(vocabulary_) < drawn.noisy_score;
  return is_kept && beats_others ? std::optional(drawn.winner) : std::nullopt;
}

token_id sampler::sample_row(const logit_row& row, const sampling_noise& noise) const {
  // Top-p keeps the best tokens, so if it would drop the winner, it drops all after the winner too. Drawing
  // again among those before it, with the same noise, ends at the token that filtering first would have
  // given.
  for (std::optional<candidate> dropped;;) {
    const candidate winner = row.draw(options_.temperature, noise, floor_beside(row.best().logit), dropped);
    if (row.passes_top_p(winner, options_.temperature, options_.top_p)) return winner.token;
    dropped = winner;
  }
}

}  // namespace strata::detail
