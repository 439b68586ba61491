// Tests backends/hip's byte permutations against a model of AMD's instruction, and the emulator's WMMA.

#define STRATA_WMMA 3

#include <doctest/doctest.h>

#include <random>

#include "gpu/matrix/wmma.hpp"
#include "strata/core/error.hpp"

namespace strata::detail::gpu {
namespace {

std::uint32_t permute(std::uint32_t high, std::uint32_t low, std::uint32_t choices) {
  std::uint32_t result = 0;
  for (int shift = 0; shift < 32; shift += 8) {
    const std::uint32_t choice = choices >> shift & 0xFF;
    const std::uint32_t byte = choice > 7 ? 0xFF : (choice < 4 ? low : high) >> choice % 4 * 8 & 0xFF;
    result |= byte << shift;
  }
  return result;
}

}  // namespace
}  // namespace strata::detail::gpu

#include "hip/bytes.hpp"

namespace strata::detail::gpu {
namespace {

struct product {
  wmma::operand<std::int8_t> rows[warp_size], columns[warp_size];
  int sums[8][warp_size];  ///< By register and lane.
};

void multiply(product* job) {
  await_inputs();
  const int lane = lane_index();
  int sums[8] = {1, 1, 1, 1, 1, 1, 1, 1};
  wmma::multiply(sums, job->rows[lane], job->columns[lane]);
  for (int i = 0; i < 8; ++i) job->sums[i][lane] = sums[i];
}

TEST_CASE("RDNA 3's WMMA puts its sums where AMD's matrix instruction calculator says") {
  std::mt19937 random(1);
  product job{};
  for (int i = 0; i < 16 * 4; ++i) {
    job.rows[i / 4].words[i % 4] = job.rows[i / 4 + 16].words[i % 4] = random();
    job.columns[i / 4].words[i % 4] = job.columns[i / 4 + 16].words[i % 4] = random();
  }
  launch({}, entry_point<multiply>, 1, warp_size, 0, &job);
  for (int i = 0; i < 16; ++i) {
    for (int j = 0; j < 16; ++j) {
      int expected = 1;
      for (int word = 0; word < 4; ++word)
        expected = dot4(job.rows[i].words[word], job.columns[j].words[word], expected);
      CHECK(job.sums[16 * i / warp_size][16 * i % warp_size + j] == expected);
    }
  }

  ++job.rows[20].words[1];
  CHECK_THROWS_WITH_AS(launch({}, entry_point<multiply>, 1, warp_size, 0, &job),
                       doctest::Contains("halves of a warp"), error);
}

TEST_CASE("every selector chooses the bytes that it does on NVIDIA's cards") {
  std::mt19937 random(1);
  for (std::uint32_t nibbles = 0; nibbles <= 0xFFFF; ++nibbles) {
    const std::uint32_t low = random(), high = random(), selector = nibbles | random() << 16;
    REQUIRE(amd::byte_perm(low, high, selector) == byte_perm(low, high, nibbles & 0x7777));
    REQUIRE(amd::byte_or_sign_perm(low, high, selector) == byte_or_sign_perm(low, high, nibbles));
  }
}

}  // namespace
}  // namespace strata::detail::gpu
