#include "strata/runtime/sampling/logit_row.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>

namespace strata::detail {
namespace {

constexpr int block_tokens = sampling_noise::block_tokens;
constexpr float minus_infinity = -std::numeric_limits<float>::infinity();

// SSE2's width, which every x86-64 processor has.
constexpr std::size_t lanes = 4;
using floats = float __attribute__((vector_size(lanes * sizeof(float))));
using ints = std::int32_t __attribute__((vector_size(lanes * sizeof(float))));

/// Calls `use(values, chain)` for each vector of `logits`, padding the last with minus
/// infinity. `chain` cycles through 0 to 3, so that four running results can overlap in the processor.
void for_each_vector(std::span<const float> logits, auto use) {
  floats values;
  std::size_t at = 0;
  for (; at + 4 * lanes <= logits.size(); at += 4 * lanes) {
#pragma GCC unroll 4
    for (std::size_t chain = 0; chain < 4; ++chain) {
      std::memcpy(&values, &logits[at + chain * lanes], sizeof values);
      use(values, chain);
    }
  }
  for (; at < logits.size(); at += lanes) {
    values = floats{} + minus_infinity;
    std::memcpy(&values, &logits[at], sizeof(float) * std::min(lanes, logits.size() - at));
    use(values, 0);
  }
}

/// Returns `b` where `a` is a NaN.
floats greater(floats a, floats b) { return a > b ? a : b; }

float greatest_of(std::span<const float> logits) {
  const floats none = floats{} + minus_infinity;
  floats most[4] = {none, none, none, none};
  for_each_vector(logits,
                  [&](floats values, std::size_t chain) { most[chain] = greater(values, most[chain]); });
  const floats all = greater(greater(most[0], most[1]), greater(most[2], most[3]));
  return std::max({all[0], all[1], all[2], all[3]});
}

/// 2^x for x <= 0, to within 1e-5 of its value. Anything below -100 counts as -100.
floats power_of_two(floats x) {
  constexpr float rounding_shift = 0x1.8p23F;  // Adding it leaves the nearest integer in the lowest bits.
  x = greater(x, floats{} - 100.0F);
  const floats shifted = x + rounding_shift;
  const floats f = x - (shifted - rounding_shift);
  const floats mantissa =
      0.99999926F + f * (0.69312181F + f * (0.24024745F + f * (0.05591786F + f * 0.00957010F)));
  return reinterpret_cast<floats>(reinterpret_cast<ints>(mantissa) + (reinterpret_cast<ints>(shifted) << 23));
}

/// The same, up to `rough_error` times too high, for half the work. It interpolates between whole powers.
floats rough_power_of_two(floats x) {
  return reinterpret_cast<floats>(
      __builtin_convertvector((greater(x, floats{} - 100.0F) + 127.0F) * 0x1p23F, ints));
}
constexpr double rough_error = 1.07;

}  // namespace

logit_row::logit_row(std::span<const float> logits, float most_log_sum)
    : logits_(logits),
      block_maxima_(ceil_div<std::size_t>(logits.size(), block_tokens)),
      most_log_sum_(most_log_sum) {
  for (int index = 0; index < std::ssize(block_maxima_); ++index)
    block_maxima_[index] = greatest_of(block(index));
  const auto top = std::ranges::max_element(block_maxima_);
  const auto from_top = logits.subspan((top - block_maxima_.begin()) * block_tokens);
  best_ = {*top, static_cast<token_id>(logits.size() - (from_top.end() - std::ranges::find(from_top, *top)))};
}

logit_row::logit_row(std::span<const float> logits, const best_logits& found)
    : logits_(logits), best_(found.best[0]), most_log_sum_(found.log_sum) {
  const std::span listed(found.best, std::min<std::size_t>(max_candidates, logits.size()));
  block_maxima_.assign(ceil_div<std::size_t>(logits.size(), block_tokens), listed.back().logit);
  for (const candidate& each : listed) {
    float& most = block_maxima_[each.token / block_tokens];
    most = std::max(most, each.logit);
  }
}

std::span<const float> logit_row::block(int index) const {
  const std::span<const float> rest = logits_.subspan(std::size_t{block_tokens} * index);
  return rest.first(std::min<std::size_t>(rest.size(), block_tokens));
}

void logit_row::gather_best(int count, float floor, std::vector<candidate>& out) const {
  // At least `count` tokens reach the count-th greatest of the blocks' maxima.
  float least = floor;
  if (count <= std::ssize(block_maxima_)) {
    std::vector<float> maxima = block_maxima_;
    std::ranges::nth_element(maxima, maxima.begin() + count - 1, std::greater{});
    least = std::max(least, maxima[count - 1]);
  }
  out.clear();
  for (int index = 0; index < std::ssize(block_maxima_); ++index) {
    if (block_maxima_[index] < least) continue;
    for (token_id token = index * block_tokens; const float logit : block(index)) {
      if (logit >= least) out.push_back({logit, token});
      ++token;
    }
  }
}

candidate logit_row::draw(float temperature, const sampling_noise& noise, float floor,
                          std::optional<candidate> end) const {
  const auto score = [&](float logit) { return static_cast<double>(logit - best_.logit) / temperature; };
  if (end) floor = std::max(floor, end->logit);
  // No token beats its block's greatest logit plus its greatest noise. The most promising blocks come first.
  struct bounded_block {
    double bound, noise;
    int index;
  };
  std::vector<bounded_block> blocks;
  for (int index = 0; index < std::ssize(block_maxima_); ++index) {
    if (block_maxima_[index] < floor) continue;
    const double most_noise = noise.of_block(index);
    blocks.push_back({score(block_maxima_[index]) + most_noise, most_noise, index});
  }
  std::ranges::make_heap(blocks, {}, &bounded_block::bound);

  candidate winner = best_;
  double highest = noise.of_token(best_.token);
  for (; !blocks.empty() && blocks.front().bound > highest; blocks.pop_back()) {
    std::ranges::pop_heap(blocks, {}, &bounded_block::bound);
    const bounded_block& next = blocks.back();
    for (token_id token = next.index * block_tokens; const float logit : block(next.index)) {
      const candidate each{logit, token++};
      if (!(logit >= floor) || score(logit) + next.noise <= highest || (end && !ranks_before(each, *end)))
        continue;
      if (const double noisy = score(logit) + noise.of_token(each.token); noisy > highest) {
        highest = noisy;
        winner = each;
      }
    }
  }
  return winner;
}

bool logit_row::passes_top_p(candidate token, float temperature, float top_p) const {
  if (top_p >= 1 || token.token == best_.token) return true;
  const double limit = top_p / (1.0 - top_p);
  // The token passes once those from it on weigh 1 - top_p of the total. Relative to the best token, the
  // total can only shrink as the temperature falls below 1.
  constexpr double never = std::numeric_limits<double>::infinity();
  const double most_total = temperature <= 1 ? std::exp(double{most_log_sum_} - best_.logit) : never;
  const double enough = (1 - top_p + sum_tolerance) * most_total * rough_error;
  const double rough =
      odds_before(token, temperature, enough, [](floats x) { return rough_power_of_two(x); });
  if (rough * rough_error < limit || rough > limit * rough_error) return rough < limit;
  return odds_before(token, temperature, never, [](floats x) { return power_of_two(x); }) < limit;
}

template <class Power>
double logit_row::odds_before(candidate token, float temperature, double enough, Power power) const {
  const float scale = std::min(std::numbers::log2e_v<float> / temperature, std::numeric_limits<float>::max());
  // Adds the weights of all of `part`, and of those of its logits that are at least `least`.
  double total = 0, before = 0;
  const auto add = [&](std::span<const float> part, float least) {
    floats all{}, some{};
    for_each_vector(part, [&](floats values, std::size_t /*chain*/) {
      const floats weights = power((values - best_.logit) * scale);
      all += weights;
      some += values >= least ? weights : floats{};
    });
    total += (all[0] + all[1]) + (all[2] + all[3]);
    before += (some[0] + some[1]) + (some[2] + some[3]);
  };
  // Lower tokens win a tie, and higher ones lose it.
  const float above = std::nextafter(token.logit, -minus_infinity);
  for (int index = 0; index < std::ssize(block_maxima_); ++index) {
    const std::span<const float> all = block(index);
    const std::size_t lower =
        std::clamp<std::ptrdiff_t>(token.token - index * block_tokens, 0, std::ssize(all));
    add(all.first(lower), token.logit);
    add(all.subspan(lower), above);
    if (total - before > enough) return 0;
  }
  return before / std::max(total - before, 0.0);
}

}  // namespace strata::detail
