// A Gumbel variable is -log of an exponential one. The least of n exponentials is one exponential over n, at
// a uniformly random index, and each of the others exceeds it by a fresh exponential.

#include "strata/runtime/sampling/noise.hpp"

#include <algorithm>
#include <cmath>

namespace strata::detail {
namespace {

/// The output function of SplitMix64.
std::uint64_t scramble(std::uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9U;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EBU;
  return x ^ (x >> 31);
}

/// Uses the upper 32 bits.
double unit_fraction(std::uint64_t bits) { return (static_cast<double>(bits >> 32) + 0.5) * 0x1p-32; }

double exponential(std::uint64_t bits) { return -std::log(unit_fraction(bits)); }

double greatest_in_block(std::uint64_t bits) {
  return -std::log(exponential(bits) / sampling_noise::block_tokens);
}

/// Blocks count down from the stream's start and tokens count up, so that they never share bits.
std::uint64_t bits_of_block(std::uint64_t stream, int block) {
  return scramble(stream - 1 - static_cast<std::uint64_t>(block));
}

}  // namespace

sampling_noise::sampling_noise(std::uint64_t seed, std::uint64_t position)
    : stream_(scramble(scramble(seed + 0x9E3779B97F4A7C15U) + position)) {}

double sampling_noise::of_block(int block) const { return greatest_in_block(bits_of_block(stream_, block)); }

double sampling_noise::of_all(int tokens) const {
  std::uint64_t bits = 0;  // The noise grows with them.
  for (int block = 0; block * block_tokens < tokens; ++block)
    bits = std::max(bits, bits_of_block(stream_, block));
  return greatest_in_block(bits);
}

double sampling_noise::uniform() const {
  constexpr std::uint64_t beyond_tokens = std::uint64_t{1} << 32;
  return unit_fraction(scramble(stream_ + beyond_tokens));
}

double sampling_noise::of_token(token_id token) const {
  const std::uint64_t block_bits = bits_of_block(stream_, token / block_tokens);
  const auto id = static_cast<std::uint64_t>(token);
  const bool is_greatest = block_bits % block_tokens == id % block_tokens;
  return -std::log(exponential(block_bits) / block_tokens +
                   (is_greatest ? 0 : exponential(scramble(stream_ + id))));
}

}  // namespace strata::detail
