#pragma once

// Cases for the members of a back end that are not kernels: memory, copies, fences and host threads.

#include "selftest/dense_cases.hpp"

namespace strata::detail::selftest {

/// Uploads values into the middle of a fresh allocation, clears some of them, and downloads the whole.
template <class Bench>
std::vector<float> upload_case(Bench& bench) {
  constexpr std::size_t count = 1000, margin = 64;
  const std::vector<float> values = random_source(11).floats(count);
  float* block = bench.zeros(count + 2 * margin);
  bench.backend.upload(block + margin, values.data(), sizeof(float) * count);
  bench.backend.clear(block + 2 * margin, sizeof(float) * margin);
  std::vector<float> result(count + 2 * margin, 1);
  bench.backend.download(result.data(), block, sizeof(float) * result.size());
  return result;
}

/// Copies values to the device in the transfer queue, and back in the compute queue, which a fence holds
/// until the first copy is done. The last value says whether a fence that was waited for counts as reached.
template <class Bench>
std::vector<float> two_queues_case(Bench& bench) {
  constexpr std::size_t count = 4096;
  auto& device = bench.backend;
  float* on_host = bench.pinned(2 * count);
  float* on_device = bench.poisoned(count);
  std::ranges::copy(random_source(12).floats(count), on_host);
  device.copy(queue::transfer, on_device, on_host, sizeof(float) * count);
  device.hold(queue::compute, device.mark(queue::transfer));
  device.copy(queue::compute, on_host + count, on_device, sizeof(float) * count);
  const fence returned = device.mark(queue::compute);
  device.wait(returned);
  std::vector<float> result(on_host + count, on_host + 2 * count);
  result.push_back(device.reached(returned) ? 1 : 0);
  return result;
}

/// Counts how often `for_each` calls its task with each index.
template <class Bench>
std::vector<float> for_each_case(Bench& bench) {
  constexpr int tasks = 100;
  std::vector<float> calls(tasks);
  bench.backend.for_each(tasks, [&](int index) { ++calls[index]; });
  return calls;
}

}  // namespace strata::detail::selftest
