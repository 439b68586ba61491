#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace strata {

/// Hears how far a long job has come, in bytes. The last call for a `task` has `done == total`. May be empty.
using progress_callback = std::function<void(std::string_view task, std::uint64_t done, std::uint64_t total)>;

}  // namespace strata
