#include "selftest/report.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "selftest/differences.hpp"

namespace strata::detail::selftest {
namespace {

std::string problem_with(const case_result& expected, const case_result& actual, double error) {
  if (!expected.failure.empty()) return "the reference failed: " + expected.failure;
  if (!actual.failure.empty()) return actual.failure;
  const double tolerance = expected.label.tolerance;
  if (tolerance != exact && error <= tolerance) return "";
  const std::string first = first_difference(expected.values, actual.values);
  if (first == no_difference) return "";
  return tolerance == exact ? first
                            : fmt::format("an error of {:.2g}, beyond {:.2g}; {}", error, tolerance, first);
}

}  // namespace

int report::failures() const {
  return static_cast<int>(
      std::ranges::count_if(findings, [](const finding& one) { return !one.problem.empty(); }));
}

std::vector<std::string> report::problems() const {
  std::vector<std::string> lines;
  for (const auto& [label, error, problem] : findings) {
    if (problem.empty()) continue;
    lines.push_back(fmt::format("{} ({}{}{}): {}", label.operation,
                                label.kind == pass::decode ? "decode" : "prefill",
                                label.variant.empty() ? "" : ", ", label.variant, problem));
  }
  return lines;
}

transcript transcribe_reference() { return transcribe_cpu({.threads = 1, .isa = instruction_set::scalar}); }

report compare(const transcript& reference, const transcript& tested) {
  report result{tested.device};
  for (std::size_t i = 0; i < tested.results.size(); ++i) {
    const case_result &expected = reference.results.at(i), &actual = tested.results[i];
    const double error = relative_error(expected.values, actual.values);
    result.findings.push_back({expected.label, error, problem_with(expected, actual, error)});
  }
  return result;
}

}  // namespace strata::detail::selftest
