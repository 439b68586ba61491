#pragma once

#include <cstdint>

namespace strata::detail {

/// While this object exists, Windows does not put an idle machine to sleep, though the display may still turn
/// off. It is only a request: it cannot fail, and does nothing on other systems. Any thread may destroy it.
class stay_awake {
 public:
  stay_awake();
  stay_awake(const stay_awake&) = delete;
  stay_awake& operator=(const stay_awake&) = delete;
  ~stay_awake();  // NOLINT(performance-trivially-destructible): on Windows it ends the request.

 private:
  [[maybe_unused]] std::intptr_t handle_ = -1;
};

}  // namespace strata::detail
