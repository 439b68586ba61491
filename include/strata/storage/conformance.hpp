#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "strata/storage/concept.hpp"

namespace strata {
namespace detail {

/// `adjust` may change each context before a policy is made from it.
std::vector<std::string> check_conformance(storage_factory make, const std::filesystem::path& folder,
                                           const std::function<void(storage_context&)>& adjust = {});

}  // namespace detail

/// Tries a storage policy on a few megabytes of files that it writes into `folder`, and returns a line for
/// each promise that was broken. At several budgets, with pinning granted and refused, and in any order of
/// calls:
///
/// - a lease has exactly the file's bytes, and keeps them for as long as it is held;
/// - `packed` is pinned memory that holds the same;
/// - the context's functions are used only by the constructor;
/// - a file that is truncated, rewritten or replaced gives the first bytes or an `error`, from `take` or
/// `verify`.
template <storage_policy Storage>
std::vector<std::string> check_conformance(const std::filesystem::path& folder) {
  return detail::check_conformance(&detail::make_storage<Storage>, folder);
}

}  // namespace strata
