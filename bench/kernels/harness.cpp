#include "harness.hpp"

#include <fmt/core.h>

#include <array>
#include <cstdio>
#include <map>

#include "strata/core/sizes.hpp"

namespace strata::test {
namespace {

using namespace detail;

auto& registry() {
  static std::multimap<std::string_view, void (*)(stopwatch&)> benchmarks;
  return benchmarks;
}

void run_benchmarks(const std::vector<std::string_view>& filters) {
  gpu::backend backend({.threads = 1});
  const device_info card = backend.info();
  fmt::print("{}, of whose {} the driver and kernels take {}\n", card.name, format_bytes(card.total_bytes),
             format_bytes(card.overhead_bytes));
  for (const auto& entry : registry()) {
    const auto matches = [&](std::string_view filter) { return entry.first.find(filter) != filter.npos; };
    if (!filters.empty() && std::none_of(filters.begin(), filters.end(), matches)) continue;
    fmt::print("\n{}\n", entry.first);
    stopwatch bench(backend);
    entry.second(bench);
  }
}

}  // namespace

benchmark::benchmark(std::string_view name, void (*body)(stopwatch&)) { registry().emplace(name, body); }

std::vector<std::byte*> stopwatch::rotation(const std::vector<std::byte>& data, std::size_t most) {
  const std::size_t stride = aligned(data.size());
  std::vector<std::byte*> copies(std::min(ceil_div(beyond_cache_bytes, stride), most));
  auto* first = zeros<std::byte>(copies.size() * stride);
  write(first, data.data(), data.size());
  for (std::size_t i = 0; i < copies.size(); ++i) {
    copies[i] = first + i * stride;
    if (i > 0) backend.copy(queue::compute, copies[i], first, data.size());
  }
  return copies;
}

std::vector<matrix> stopwatch::rotation(const host_matrix& weights, std::size_t most) {
  std::vector<matrix> copies;
  for (std::byte* data : rotation(weights.bytes, most)) {
    copies.push_back({data, weights.format, weights.rows, weights.columns});
  }
  return copies;
}

double stopwatch::time(std::string_view label, cost each, const std::function<void(int)>& work, int calls) {
  const auto all_calls = [&] {
    for (int call = 0; call < calls; ++call) work(call);
  };
#ifdef STRATA_SEGMENTED_STEPS
  const auto replay = all_calls;
#else
  const auto replay = [this, graph = backend.capture(all_calls)] { backend.replay(graph); };
#endif
  std::array<double, 5> replays{};
  for (double& seconds : replays) {
    // The untimed replay keeps the GPU busy while the host launches the timed one.
    replay();
    backend.start_profile();
    replay();
    for (const auto& [operation, spent] : backend.finish_profile()) seconds += spent / calls;
  }
  std::sort(replays.begin(), replays.end());
  const double seconds = replays[replays.size() / 2];

  fmt::print("  {:<56}{:10.2f} us", label, seconds * 1e6);
  if (each.bytes > 0) fmt::print("{:9.1f} GB/s", static_cast<double>(each.bytes) / seconds / 1e9);
  if (each.operations > 0) fmt::print("{:9.1f} Top/s", each.operations / seconds / 1e12);
  fmt::print("\n");
  std::fflush(stdout);
  return seconds;
}

}  // namespace strata::test

int main(int count, char** arguments) {
  try {
    strata::test::run_benchmarks({arguments + 1, arguments + count});
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "bench-kernels: %s\n", failure.what());
    return 1;
  }
}
