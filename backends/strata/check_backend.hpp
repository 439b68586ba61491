#pragma once

// The conformance suite for back ends. A program that uses it links `strata::selftest`.

#include <string>
#include <vector>

#include "selftest/report.hpp"
#include "selftest/transcriber.hpp"

namespace strata {

/// Runs every operation of a back end on seeded inputs, in prefill and in decode and in every weight format,
/// and compares the results with those of the CPU's scalar kernels. Returns a line for each case that differs
/// or throws, such as "norm (decode): an error of 0.01, beyond 2e-05; ...", so an empty result is a pass.
///
/// Experts, quantised matmuls, routing and copies must match to the bit. The other operations have a
/// tolerance for rounding. `strata-cli selftest` runs the same cases on the built-in back ends.
template <backend_api::backend Backend>
std::vector<std::string> check_backend(const backend_api::backend_options& options = {}) {
  namespace suite = detail::selftest;
  return suite::compare(suite::transcribe_reference(), suite::transcriber<Backend>(options).run()).problems();
}

}  // namespace strata
