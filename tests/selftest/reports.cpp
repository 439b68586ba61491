#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "selftest/report.hpp"

namespace strata::detail::selftest {
namespace {

const transcript& reference() {
  static const transcript once = transcribe_reference();
  return once;
}

/// Applies `change` to the result of an operation's first case, and returns the problem that `compare` finds.
template <class Change>
std::string problem_after(std::string_view operation, Change change) {
  transcript changed = reference();
  const auto result =
      std::ranges::find(changed.results, operation,
                        [](const case_result& one) -> std::string_view { return one.label.operation; });
  REQUIRE(result != changed.results.end());
  change(*result);
  const report found = compare(reference(), changed);
  const std::string& problem = found.findings[result - changed.results.begin()].problem;
  CHECK(found.failures() == (problem.empty() ? 0 : 1));
  return problem;
}

TEST_CASE("every case of the reference returns finite values, not all zero") {
  for (const auto& [label, values, failure] : reference().results) {
    INFO(label.operation, " ", label.variant);
    CHECK(failure == "");
    CHECK(std::ranges::all_of(values, [](float value) { return std::isfinite(value); }));
    CHECK(std::ranges::any_of(values, [](float value) { return value != 0; }));
  }
}

TEST_CASE("one changed bit fails an exact case, while a case with a tolerance allows rounding") {
  const auto last_bit = [](case_result& result) {
    result.values[5] = std::nextafter(result.values[5], 1e9F);
  };
  CHECK(problem_after("experts", last_bit).starts_with("value 5 of"));
  CHECK(problem_after("norm", last_bit) == "");
  CHECK(problem_after("norm", [](case_result& result) {
          result.values[5] += 0.01F;
        }).starts_with("an error of"));
  CHECK(problem_after("norm", [](case_result& result) { result.values[5] = NAN; }) != "");
  CHECK(problem_after("top-k", [](case_result& result) { result.failure = "lost the card"; }) ==
        "lost the card");
}

#ifdef STRATA_GPU_EMULATED
TEST_CASE("the GPU's kernels pass on the emulator") {
  for (const auto& [label, error, problem] : compare(reference(), transcribe_gpu({.threads = 1})).findings) {
    INFO(label.operation, " ", label.variant, ", error ", error);
    CHECK(problem == "");
  }
}
#endif

}  // namespace
}  // namespace strata::detail::selftest
