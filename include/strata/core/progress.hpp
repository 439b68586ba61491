#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace strata {

/// Called with the progress of a long task such as a download or a load, in bytes. The last call for a `task`
/// has `done == total`. The callback may be empty.
using progress_callback = std::function<void(std::string_view task, std::uint64_t done, std::uint64_t total)>;

}  // namespace strata
