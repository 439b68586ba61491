#include "strata/runtime/sampling/sampler.hpp"

#include <algorithm>
#include <cmath>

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
  if (kept == 0 || (kept != options_.top_k && unlisted >= least_beside(candidates_.front().logit)))
    return std::nullopt;
  candidates_.resize(kept);
  return sample_candidates({options_.seed, before.size()});
}

token_id sampler::sample(std::span<const float> logits, std::span<const token_id> before,
                         token_constraint* constraint) {
  std::span<const float> adjusted = logits;
  if (constraint || has_penalties() || options_.dry_multiplier > 0 || !options_.logit_bias.empty()) {
    logits_.assign(logits.begin(), logits.end());
    adjust(before, [&](token_id token) { return &logits_[token]; });
    adjusted = logits_;
  }
  if (constraint) {
    allowed_.assign(logits.size(), 1);
    constraint->restrict(allowed_);
    std::ranges::transform(logits_, allowed_, logits_.begin(), [](float logit, std::uint8_t allowed) {
      return allowed != 0 ? logit : -std::numeric_limits<float>::infinity();
    });
  }

  const logit_row row(adjusted);
  if (!std::isfinite(row.best().logit)) {
    if (row.best().logit > 0 || !std::isfinite(logit_row(logits).best().logit)) refuse_damaged_logits();
    fail<usage_error>("the logit bias bans every token that the reply's format allows; ban fewer");
  }
  const sampling_noise noise(options_.seed, before.size());
  if (options_.top_k == 0 && !needs_filter_chain(options_)) return sample_row(row, noise);
  row.gather_best(options_.top_k > 0 ? options_.top_k : vocabulary_, least_beside(row.best().logit),
                  candidates_);
  return sample_candidates(noise);
}

bool sampler::has_penalties() const {
  return options_.repetition_penalty != 1 || options_.presence_penalty != 0 ||
         options_.frequency_penalty != 0;
}

float sampler::least_beside(float best) const {
  // The filter chain weighs the tokens before the temperature applies.
  return best - widest_gap * std::max(options_.temperature, needs_filter_chain(options_) ? 1.0F : 0.0F);
}

float sampler::floor_beside(float best) const {
  return best + std::max(-widest_gap, std::log(options_.min_p)) * options_.temperature;
}

void sampler::adjust(std::span<const token_id> before, const std::function<float*(token_id)>& find) const {
  for (const auto& [token, bias] : options_.logit_bias)
    if (float* logit = find(token)) *logit += bias <= ban ? -std::numeric_limits<float>::infinity() : bias;
  std::map<token_id, int> uses_in_reply;  // 0 for a token that only the prompt has.
  const std::size_t window =
      std::min<std::size_t>(before.size(), has_penalties() ? options_.penalty_window : 0);
  for (std::size_t at = before.size() - window; at < before.size(); ++at)
    uses_in_reply[before[at]] += at >= prompt_length_ ? 1 : 0;
  for (const auto& [token, count] : uses_in_reply) {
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
  const candidate best = candidates_.front();
  if (kept == 1) return best.token;

  const auto score = [&](const candidate& c) {
    return static_cast<double>(c.logit - best.logit) / options_.temperature;
  };
  double total = 0;
  for (const candidate& c : candidates_) total += std::exp(score(c));

  const float floor = floor_beside(best.logit);
  token_id winner = best.token;
  double highest = noise.of_token(best.token), mass_before = 1;
  for (const candidate& c : std::span(candidates_).subspan(1)) {
    if (c.logit < floor || (options_.top_p < 1 && mass_before >= options_.top_p * total)) break;
    mass_before += std::exp(score(c));
    if (const double noisy = score(c) + noise.of_token(c.token); noisy > highest) {
      highest = noisy;
      winner = c.token;
    }
  }
  return winner;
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
