#pragma once

#include "strata/serve/http/handler.hpp"
#include "strata/serve/served_model.hpp"

namespace strata::detail::serve {

/// Hooks for the tests' build of the server, which scripts the model's replies and injects failures that a
/// CPU never has. The defaults do nothing. Any thread may call them.
class server_hooks {
 public:
  virtual ~server_hooks() = default;

  virtual route_table routes(const model_card& /*card*/) { return {}; }
  /// Called with each job as it is submitted. It may change the job.
  virtual void prepare(job& /*work*/) {}
  /// Called before a replica's engine is loaded. It may block or throw.
  virtual void before_opening(int /*replica*/) {}
  /// If this returns a message, the replica is treated as if its device had failed permanently.
  virtual std::string injected_failure(int /*replica*/) { return {}; }
};

}  // namespace strata::detail::serve
