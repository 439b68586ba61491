// Linked into every program. Windows slows down a process whose window is covered or minimised, and moves it
// to the efficiency cores. A server's window is nearly always hidden, so this opts out of that throttling.

#include <windows.h>

namespace {

bool refuse_throttling() {
  // A policy that is named in the control mask and not in the state mask is turned off.
  PROCESS_POWER_THROTTLING_STATE state{.Version = PROCESS_POWER_THROTTLING_CURRENT_VERSION,
                                       .ControlMask = PROCESS_POWER_THROTTLING_EXECUTION_SPEED,
                                       .StateMask = 0};
  return ::SetProcessInformation(::GetCurrentProcess(), ProcessPowerThrottling, &state, sizeof state) != 0;
}

[[maybe_unused]] const bool refused = refuse_throttling();

}  // namespace
