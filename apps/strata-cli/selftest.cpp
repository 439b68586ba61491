// selftest: checks this build's kernels against the scalar reference, and prints a report for a bug tracker.

#include <algorithm>

#include "commands.hpp"
#include "output.hpp"
#include "selftest/report.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"
#include "strata/core/wording.hpp"

namespace strata::app {
namespace {

using namespace detail::selftest;

/// Such as "0.1.0, Linux, GNU 12.2.0, CUDA compiler 13.0.88 for 86".
constexpr std::string_view build = STRATA_BUILD;

std::string_view name_of(detail::pass kind) { return kind == detail::pass::decode ? "decode" : "prompt"; }

std::string describe(const detail::device_info& device) {
  const std::string host =
      fmt::format("{}, {}", strata::name_of(device.isa), detail::format_count(device.threads, "thread"));
  if (device.is_host) return "CPU, " + host;
  return fmt::format("{}, {}; host {}", device.name, detail::format_bytes(device.total_bytes), host);
}

/// Tests each SIMD instruction set that this CPU has, up to `options.isa`. If there is none, it tests the
/// scalar kernels with the requested threads.
void add_cpu(std::vector<report>& reports, const transcript& reference, const engine_options& options) {
  for (instruction_set cap = options.isa;;) {
    const transcript tested = transcribe_cpu({.threads = options.threads, .isa = cap});
    if (cap != options.isa && tested.device.isa == instruction_set::scalar) return;
    reports.push_back(compare(reference, tested));
    if (tested.device.isa <= instruction_set::avx) return;
    cap = static_cast<instruction_set>(static_cast<int>(tested.device.isa) - 1);
  }
}

std::vector<report> test_all(const engine_options& options) {
  const transcript reference = transcribe_reference();
  std::vector<report> reports;
#ifdef STRATA_HAS_GPU
  if (options.device != device_kind::cpu) {
    for (const card_choice& card :
         options.cards.empty() ? std::vector{card_choice{detail::best_card}} : options.cards) {
      reports.push_back(compare(
          reference, transcribe_gpu({.threads = options.threads, .isa = options.isa, .device = card.index})));
    }
  }
#endif
  add_cpu(reports, reference, options);
  return reports;
}

/// The results for one operation, over its prefill and decode cases.
struct tally {
  std::string operation;
  int cases = 0, failures = 0;
  double worst = 0;
};

std::vector<tally> tallies_of(const report& tested) {
  std::vector<tally> tallies;
  for (const finding& one : tested.findings) {
    auto found = std::ranges::find(tallies, one.label.operation, &tally::operation);
    if (found == tallies.end()) found = tallies.insert(found, {one.label.operation});
    ++found->cases;
    found->failures += one.problem.empty() ? 0 : 1;
    found->worst = std::max(found->worst, one.error);
  }
  return tallies;
}

std::string text_of(const report& tested) {
  std::string text = fmt::format("\n{}\n  {:<18}{:>6}{:>8}  {}\n", describe(tested.device), "operation",
                                 "cases", "failed", "worst error");
  for (const auto& [operation, cases, failures, worst] : tallies_of(tested))
    text += fmt::format("  {:<18}{:>6}{:>8}  {:.2g}\n", operation, cases, failures, worst);
  for (const auto& [label, error, problem] : tested.findings) {
    if (problem.empty()) continue;
    text += fmt::format("  FAILED {} ({}{}{}): {}\n", label.operation, name_of(label.kind),
                        label.variant.empty() ? "" : ", ", label.variant, problem);
  }
  return text;
}

json json_of(const report& tested) {
  json cases = json::array();
  for (const auto& [label, error, problem] : tested.findings) {
    cases.push_back({{"operation", label.operation},
                     {"pass", name_of(label.kind)},
                     {"variant", label.variant},
                     {"tolerance", label.tolerance},
                     {"error", error},
                     {"problem", problem.empty() ? json() : json(problem)}});
  }
  return {{"device", tested.device.name},
          {"memory_bytes", tested.device.total_bytes},
          {"isa", strata::name_of(tested.device.isa)},
          {"threads", tested.device.threads},
          {"failures", tested.failures()},
          {"cases", std::move(cases)}};
}

}  // namespace

void run_selftest(const arguments& args) {
  const std::vector<report> reports = test_all(args.engine);
  std::size_t cases = 0;
  int failures = 0;
  for (const report& tested : reports) {
    cases += tested.findings.size();
    failures += tested.failures();
  }

  if (args.json) {
    json devices = json::array();
    for (const report& tested : reports) devices.push_back(json_of(tested));
    print_json({{"build", build}, {"passed", failures == 0}, {"devices", std::move(devices)}});
  } else {
    print(fmt::format("Strata {}\n", build));
    for (const report& tested : reports) print(text_of(tested));
    if (failures == 0) print(fmt::format("\nAll {} cases agree with the scalar reference.\n", cases));
  }
  if (failures > 0)
    detail::fail("{} of {} cases differ from the scalar reference; please send this report with a bug report",
                 failures, cases);
}

}  // namespace strata::app
