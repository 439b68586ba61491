// `check_backend` on a back end from outside the library, with and without bugs.

#include <doctest/doctest.h>

#include <set>

#include "engine/minimal_backend.hpp"
#include "strata/check_backend.hpp"

namespace strata::test {
namespace {

using fault = minimal_backend::fault;
using names = std::set<std::string>;

std::vector<std::string> problems_with(fault bug) {
  minimal_backend::injected = bug;
  return check_backend<minimal_backend>({.threads = 1});
}

/// The part of each line before its colon.
names failed_cases(fault bug) {
  names cases;
  for (const std::string& line : problems_with(bug)) cases.insert(line.substr(0, line.find(':')));
  return cases;
}

TEST_CASE("a back end with only the concept's members passes the suite") {
  CHECK(problems_with(fault::none).empty());
}

TEST_CASE("the suite names the cases that a wrong back end fails, and no others") {
  CHECK(failed_cases(fault::ignores_scale) ==
        names{"add residual (decode)", "add residual (prefill)", "add residual (decode, normed)",
              "add residual (prefill, normed)", "add residual (decode, two normed branches)",
              "add residual (prefill, two normed branches)"});
  CHECK(failed_cases(fault::ignores_policy) == names{"route (decode, lossy)"});
  CHECK(failed_cases(fault::clears_too_little) == names{"memory (decode, upload and clear)"});
}

TEST_CASE("the suite reports an exception from a back end, and goes on") {
  CHECK(problems_with(fault::cannot_fetch) ==
        std::vector<std::string>{"combine (decode): not written yet", "fetch (decode): not written yet"});
}

}  // namespace

struct without_tunable_routing : minimal_backend {
  using minimal_backend::minimal_backend;
  void route(const api::window& rows, const api::routed_layer& layer, const routing::exact& policy);
};
static_assert(!api::backend<without_tunable_routing>);

struct copies_only_bytes : minimal_backend {
  using minimal_backend::minimal_backend;
  void copy(api::queue in, std::byte* to, const std::byte* from, std::size_t bytes);
};
static_assert(!api::backend<copies_only_bytes>);

}  // namespace strata::test
