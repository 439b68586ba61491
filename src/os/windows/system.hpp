#pragma once

// Includes windows.h, and declares the helpers that the Windows sources of os/ share.

#include <windows.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <system_error>

#include "strata/os/read_queue.hpp"

namespace strata::detail::windows {

/// INVALID_HANDLE_VALUE is -1, which is what our classes hold for no handle.
inline HANDLE native(std::intptr_t handle) { return reinterpret_cast<HANDLE>(handle); }
inline std::intptr_t stored(HANDLE handle) { return reinterpret_cast<std::intptr_t>(handle); }

/// As on POSIX, a file that we hold open may be read, written, renamed or deleted by others.
inline constexpr DWORD share_all = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

/// Windows' message for an error code, as one line with no full stop.
std::string describe_error(DWORD code = ::GetLastError());

/// Returns the extended-length form of `path`, which works beyond MAX_PATH whatever the system's settings.
std::wstring long_name(const std::filesystem::path& path);

OVERLAPPED overlapped_at(std::uint64_t offset);

/// Converts the error `code` of a failed read to an outcome. Reaching the end of the file is not an error.
read_outcome failed_read(DWORD code = ::GetLastError());

/// A blocking read on an overlapped handle that has no completion port. Any number may run at once.
read_outcome read_and_wait(HANDLE source, std::uint64_t offset, std::span<std::byte> out);

}  // namespace strata::detail::windows
