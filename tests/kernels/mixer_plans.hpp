#pragma once

#include "kernels/harness.hpp"
#include "selftest/mixer_cases.hpp"

namespace strata::test {

template <class Operation>
std::vector<float> play_on_gpu(const mixer_case<Operation>& mixer, const mixer_plan& plan) {
  return on_gpu([&](auto& bench) { return play(bench, mixer, plan); });
}

template <class Operation>
std::vector<float> play_on_cpu(const mixer_case<Operation>& mixer, const mixer_plan& plan) {
  return on_cpu([&](auto& bench) { return play(bench, mixer, plan); });
}

}  // namespace strata::test
