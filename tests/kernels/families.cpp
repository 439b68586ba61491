// The kernels at the row lengths of gpt-oss and Gemma 4, which 256 does not divide, in the formats that their
// published files can have for such rows; and at the sizes of GLM-5.3.

#include "kernels/mixer_plans.hpp"
#include "selftest/expert_cases.hpp"

namespace strata::test {
namespace {

using namespace detail;
using enum weight_format;

constexpr case_rows both_passes[] = {{pass::decode, 3}, {pass::prefill, real_gpu ? 300 : 5}};

void check_biased_experts(const expert_shape& shape) {
  for (const case_rows rows : both_passes) {
    INFO(name_of(shape.gate), " ", name_of(shape.down), ", ", shape.width, " by ", shape.inner, ", ",
         rows.count, " rows");
    const auto [expected, actual] = on_both([&](auto& bench) {
      return rows.kind == pass::decode ? cached_experts_case(bench, rows.count, shape)
                                       : grouped_experts_case(bench, rows.count, shape);
    });
    CHECK(first_difference(expected, actual) == no_difference);
  }
}

TEST_CASE("gpt-oss's experts equal the CPU's to the bit") {
  constexpr int other = real_gpu ? 2880 : 32;
  check_biased_experts({2880, other, 2, 2, mxfp4, mxfp4, mxfp4, glu::clamped_swiglu});
  if (!real_gpu) check_biased_experts({other, 2880, 2, 2, mxfp4, mxfp4, mxfp4, glu::clamped_swiglu});
}

TEST_CASE("Gemma 4's experts equal the CPU's to the bit") {
  for (const weight_format down : {q4_0, q5_0, q5_1, q8_0, iq4_nl, mxfp4})
    check_biased_experts(real_gpu ? expert_shape{2816, 704, 2, 2, q4_k, q4_k, down, glu::geglu}
                                  : expert_shape{32, 704, 2, 2, q8_0, q8_0, down, glu::geglu});
}

TEST_CASE("dense rows of 2112 and 2880 weights equal the CPU's to the bit") {
  for (const case_rows rows : both_passes) {
    for (const weight_format format : {q4_0, q5_0, q5_1, q8_0, iq4_nl}) {
      for (const int columns : {2112, 2880}) {
        INFO(name_of(format), ", ", columns, " columns, ", rows.count, " rows");
        const auto [expected, actual] = on_both([&](auto& bench) {
          return biased_project_case(bench, rows, format, glu::geglu, columns, real_gpu ? 2816 : 19);
        });
        CHECK(first_difference(expected, actual) == no_difference);
      }
    }
  }
}

TEST_CASE("Gemma 4's norms and capped logits agree with the CPU at full size") {
  constexpr case_rows rows{pass::decode, 2};
  const auto check = [](const auto& work) {
    const auto [expected, actual] = on_both(work);
    CHECK(relative_error(expected, actual) < 2e-5);
  };
  // The second width takes more than one round of a thread block.
  for (const int width : {2816, 5376}) {
    check([&](auto& bench) { return post_norms_case(bench, rows, true, width); });
    check([&](auto& bench) { return extra_norms_case(bench, rows, width); });
  }
  check([&](auto& bench) { return capped_logits_case(bench, {pass::decode, 1}, 262'144); });
}

TEST_CASE("a matmul with a matrix for each head equals the CPU's to the bit") {
  const auto check = [](case_rows rows, weight_format format, int heads, int columns, int head_rows) {
    INFO(name_of(format), ", ", rows.count, " rows");
    const auto [expected, actual] = on_both(
        [&](auto& bench) { return project_heads_case(bench, rows, format, heads, columns, head_rows); });
    CHECK(first_difference(expected, actual) == no_difference);
  };
  for (const case_rows rows : both_passes) {
    check(rows, q8_0, real_gpu ? 64 : 2, 256, 512);
    check(rows, q4_k, real_gpu ? 64 : 2, 512, 256);
  }
  check({pass::prefill, 1030}, q8_0, 2, 32, 32);  // Two slabs.
}

TEST_CASE("a decay by channel agrees with the CPU, however its tokens are batched") {
  constexpr int heads = real_gpu ? 64 : 2;
  const auto mixer = delta_case({heads, heads, 128, 4, false, true, 1e-5F, -5});
  const twin_plans plans = twin_plans_of(real_gpu ? 300 : 30);
  const std::vector<float> plain = play_on_gpu(mixer, plans.plain);
  CHECK(relative_error(play_on_cpu(mixer, plans.plain), plain) < 1e-3);
  CHECK(first_difference(plain, play_on_gpu(mixer, plans.ragged)) == no_difference);
}

TEST_CASE("a Sinkhorn connection agrees with the CPU at full size") {
  const auto [expected, actual] =
      on_both([](auto& bench) { return sinkhorn_case(bench, {pass::decode, 2}, true, 4096); });
  CHECK(relative_error(expected, actual) < 2e-5);
}

}  // namespace
}  // namespace strata::test
