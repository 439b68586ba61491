#pragma once

// The conformance suite that every storage policy, built in or custom, must pass.

#include <filesystem>
#include <string>
#include <vector>

#include "strata/storage/concept.hpp"

namespace strata {
namespace detail {

/// The type-erased suite. `adjust` may modify each context before a policy is constructed from it.
std::vector<std::string> check_conformance(storage_factory make, const std::filesystem::path& folder,
                                           const std::function<void(storage_context&)>& adjust = {});

}  // namespace detail

/// Tests a storage policy on a few megabytes of sample files that it writes into `folder`. Returns one line
/// for each failure, so an empty result is a pass. It checks these rules at several RAM budgets, with pinning
/// granted and refused, and with calls in random order:
///
/// - a lease has exactly the file's bytes, and keeps them for as long as it is held;
/// - `packed`, if set, points to pinned memory that holds the same bytes;
/// - the context's functions are called only by the constructor;
/// - after a file is truncated, rewritten or replaced, the policy either still returns the original bytes, or
///   throws `error` from `take` or `verify`.
template <storage_policy Storage>
std::vector<std::string> check_conformance(const std::filesystem::path& folder) {
  return detail::check_conformance(&detail::make_storage<Storage>, folder);
}

}  // namespace strata
