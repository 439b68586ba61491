// Tests backends/hip's layout conversions against models of AMD's instructions, written from the RDNA 3 and 4
// ISA guides.

#include <doctest/doctest.h>

#include <array>
#include <random>

#include "device.hpp"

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
#include "hip/wmma.hpp"

namespace strata::detail::gpu {
namespace {

/// Both halves of the warp hold the same operands, and sum e of lane l is row 2e + l / 16.
struct rdna3_model {
  using layout = amd::rdna3;
  static int row_of(int lane, int sum) { return 2 * sum + lane / 16; }
  static std::vector<int> lanes_with_depth(int lane) { return {lane / 16 * 16}; }
};

/// Each half of the warp holds half of the inner dimension, and sum e of lane l is row 8 (l / 16) + e.
struct rdna4_model {
  using layout = amd::rdna4;
  static int row_of(int lane, int sum) { return lane / 16 * 8 + sum; }
  static std::vector<int> lanes_with_depth(int /*lane*/) { return {0, 16}; }
};

template <class Model, std::size_t Words>
std::array<int, 8> wmma(const std::uint32_t (&rows)[Words], const std::uint32_t (&columns)[Words]) {
  const int lane = lane_index();
  std::array<int, 8> sums{};
  for (int sum = 0; sum < 8; ++sum) {
    for (const int first : Model::lanes_with_depth(lane)) {
      for (std::size_t word = 0; word < Words; ++word) {
        const std::uint32_t of_row = shuffle(rows[word], first + Model::row_of(lane, sum));
        sums[sum] = dot4(of_row, shuffle(columns[word], first + lane % 16), sums[sum]);
      }
    }
  }
  return sums;
}

/// Words of four bytes, and the sums so far.
struct product {
  std::uint32_t rows[16][8], columns[8][8];
  int sums[16][8];
};

/// Distributes the matrices over the lanes in PTX's fragment layout.
template <class Model, int Halves>
void multiply(product* job) {
  await_inputs();
  const int g = lane_index() / 4, t = lane_index() % 4;
  const std::uint32_t a[] = {job->rows[g][t], job->rows[g + 8][t], job->rows[g][4 + t],
                             job->rows[g + 8][4 + t]};
  const std::uint32_t b[] = {job->columns[g][t], job->columns[g][4 + t]};
  int c[4];
  for (int i = 0; i < 4; ++i) c[i] = job->sums[g + i / 2 * 8][2 * t + i % 2];
  const amd::operands<typename Model::layout, Halves> own(a, b);
  amd::add_sums(c, wmma<Model>(own.rows, own.columns));
  for (int i = 0; i < 4; ++i) job->sums[g + i / 2 * 8][2 * t + i % 2] = c[i];
}

template <class Model, int Halves>
void check_product() {
  std::mt19937 random(Halves);
  product job{};
  for (int i = 0; i < 16 * 8; ++i) {
    job.rows[i / 8][i % 8] = random();
    job.columns[i / 16][i % 8] = random();
    job.sums[i / 8][i % 8] = i;
  }
  launch({}, entry_point<multiply<Model, Halves>>, 1, warp_size, 0, &job);
  for (int i = 0; i < 16 * 8; ++i) {
    int expected = i;
    for (int word = 0; word < 4 * Halves; ++word)
      expected = dot4(job.rows[i / 8][word], job.columns[i % 8][word], expected);
    CHECK(job.sums[i / 8][i % 8] == expected);
  }
}

TEST_CASE_TEMPLATE("fragments multiply through a WMMA", Model, rdna3_model, rdna4_model) {
  check_product<Model, 1>();
  check_product<Model, 2>();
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
