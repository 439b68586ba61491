#include "strata/os/process.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>

namespace strata::detail {

std::optional<std::uint64_t> bytes_read_from_drives() {
  constexpr std::uint64_t block_bytes = 512;
  static const bool counted = ::access("/proc/self/io", F_OK) == 0;
  rusage usage{};
  if (!counted || ::getrusage(RUSAGE_SELF, &usage) != 0) return std::nullopt;
  return static_cast<std::uint64_t>(usage.ru_inblock) * block_bytes;
}

bool reads_have_low_priority() {
  // These constants are from ioprio_get(2), for which the C library has no wrapper.
  constexpr int of_process = 1;
  constexpr int class_shift = 13;
  constexpr int idle_class = 3;
  return ::syscall(SYS_ioprio_get, of_process, 0) >> class_shift == idle_class;
}

void keep_from_children(std::intptr_t socket) { ::fcntl(static_cast<int>(socket), F_SETFD, FD_CLOEXEC); }

std::filesystem::path user_cache_folder() {
  const auto folder_in = [](const char* variable) {
    const char* value = std::getenv(variable);
    return std::filesystem::path(value ? value : "");
  };
  if (auto cache = folder_in("XDG_CACHE_HOME"); cache.is_absolute()) return cache;
  const std::filesystem::path home = folder_in("HOME");
  return home.empty() ? home : home / ".cache";
}

}  // namespace strata::detail
