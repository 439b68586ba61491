#pragma once

#include <cstdint>

namespace strata::detail {

/// While one of these lives, Windows does not go to sleep for want of a user; the display still may. It is
/// only a request: it cannot fail, and other systems ignore it. Any thread may destroy it.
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
