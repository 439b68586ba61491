#pragma once

#include "strata/serve/http/handler.hpp"
#include "strata/serve/served_model.hpp"

namespace strata::detail::serve {

/// Where a test's build of the server steps in, to script replies and stage what no CPU does. Any thread may
/// call it.
class server_hooks {
 public:
  virtual ~server_hooks() = default;

  virtual route_table routes(const model_card& /*card*/) { return {}; }
  /// Sees each job as it is submitted.
  virtual void prepare(job& /*work*/) {}
  /// May wait, or throw.
  virtual void before_opening(int /*replica*/) {}
  /// Not empty: the replica's device counts as having failed for good.
  virtual std::string injected_failure(int /*replica*/) { return {}; }
};

}  // namespace strata::detail::serve
