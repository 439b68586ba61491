#include "system.hpp"

#include <algorithm>

namespace strata::detail::windows {

std::string describe_error(DWORD code) {
  if (code == ERROR_FILE_NOT_FOUND || code == ERROR_PATH_NOT_FOUND) return "No such file or directory";
  std::string text = std::system_category().message(static_cast<int>(code));
  std::ranges::replace_if(text, [](char letter) { return letter == '\r' || letter == '\n'; }, ' ');
  return text.erase(text.find_last_not_of(". ") + 1);
}

std::wstring long_name(const std::filesystem::path& path) {
  // The long-path prefix disables the handling of dots, slashes and relative paths, so normalise first.
  std::wstring full(::GetFullPathNameW(path.c_str(), 0, nullptr, nullptr), L'\0');
  const DWORD length =
      ::GetFullPathNameW(path.c_str(), static_cast<DWORD>(full.size()), full.data(), nullptr);
  if (length == 0 || length >= full.size()) return path.native();
  full.resize(length);
  if (full.starts_with(LR"(\\?\)") || full.starts_with(LR"(\\.\)")) return full;
  return full.starts_with(LR"(\\)") ? LR"(\\?\UNC)" + full.substr(1) : LR"(\\?\)" + full;
}

OVERLAPPED overlapped_at(std::uint64_t offset) {
  OVERLAPPED place{};
  place.Offset = static_cast<DWORD>(offset);
  place.OffsetHigh = static_cast<DWORD>(offset >> 32);
  return place;
}

read_outcome failed_read(DWORD code) {
  if (code == ERROR_HANDLE_EOF) return {};
  // Callers detect unsupported direct I/O by `invalid_argument`, and not every C++ library maps this code to
  // it.
  if (code == ERROR_INVALID_PARAMETER) return {0, std::make_error_code(std::errc::invalid_argument)};
  return {0, {static_cast<int>(code), std::system_category()}};
}

read_outcome read_and_wait(HANDLE source, std::uint64_t offset, std::span<std::byte> out) {
  OVERLAPPED place = overlapped_at(offset);
  // Each read needs its own event, or another thread's read on the same handle could end the wait.
  place.hEvent = ::CreateEventW(nullptr, TRUE, FALSE, nullptr);
  if (!place.hEvent) return failed_read();
  const auto wanted = static_cast<DWORD>(std::min(out.size(), largest_read));
  DWORD count = 0;
  const bool started =
      ::ReadFile(source, out.data(), wanted, nullptr, &place) || ::GetLastError() == ERROR_IO_PENDING;
  const read_outcome outcome =
      started && ::GetOverlappedResult(source, &place, &count, TRUE) ? read_outcome{count} : failed_read();
  ::CloseHandle(place.hEvent);
  return outcome;
}

}  // namespace strata::detail::windows
