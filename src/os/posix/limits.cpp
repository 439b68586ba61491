// What Linux lets this process use: memory and cores, as /proc and /sys describe them.
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"
#include "strata/os/cores.hpp"
#include "strata/os/memory.hpp"

namespace strata::detail {
namespace {

/// Returns the file's word at position `index` if it is a non-negative number. Unset for "max" and -1, which
/// both mean no limit.
std::optional<std::uint64_t> count_in(const std::string& path, int index = 0) {
  std::ifstream in(path);
  std::int64_t value = -1;
  for (int i = 0; i <= index; ++i) in >> value;
  if (!in || value < 0) return std::nullopt;
  return value;
}

/// Returns the number that follows the word `label` in a file.
std::optional<std::uint64_t> labelled_count(const std::string& path, std::string_view label) {
  std::ifstream in(path);
  std::uint64_t value = 0;
  for (std::string word; in >> word;)
    if (word == label && in >> value) return value;
  return std::nullopt;
}

/// The folders of this process's cgroup and of its ancestors, for both cgroup v1 and v2, each with a trailing
/// slash. Some may not exist, because a container sees its own cgroup as the root.
std::vector<std::string> control_groups(std::string_view root, std::string_view controller) {
  std::vector<std::string> folders;
  std::ifstream in(fmt::format("{}/proc/self/cgroup", root));
  std::string id;
  std::string controllers;
  std::string group;
  while (std::getline(in, id, ':') && std::getline(in, controllers, ':') && std::getline(in, group)) {
    const bool unified = controllers.empty();
    if (!unified && ("," + controllers + ",").find(fmt::format(",{},", controller)) == std::string::npos)
      continue;
    const std::string mount = fmt::format("{}/sys/fs/cgroup/{}", root, unified ? "" : controller);
    if (!group.ends_with('/')) group += '/';
    for (std::size_t i = 0; i < group.size(); ++i)
      if (group[i] == '/') folders.push_back(mount + group.substr(0, i + 1));
  }
  return folders;
}

std::uint64_t memory_limit(const std::string& group) {
  std::uint64_t limit = UINT64_MAX;
  for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"})
    limit = std::min(limit, count_in(group + name).value_or(UINT64_MAX));
  return limit;
}

/// The bytes that a cgroup uses, excluding reclaimable page cache.
std::uint64_t memory_held(const std::string& group) {
  const auto current = count_in(group + "memory.current");
  const std::uint64_t used = current ? *current : count_in(group + "memory.usage_in_bytes").value_or(0);
  const std::string prefix = current ? "" : "total_";
  std::uint64_t cache = 0;
  for (const char* list : {"active_file", "inactive_file"})
    cache += labelled_count(group + "memory.stat", prefix + list).value_or(0);
  return left_of(used, cache);
}

std::uint64_t system_memory(std::string_view root, std::string_view label) {
  const auto count = labelled_count(fmt::format("{}/proc/meminfo", root), label);
  if (!count) fail("/proc/meminfo has no line \"{}\"; mount /proc", label);
  return *count * kib;
}

/// A cgroup's CPU quota in whole CPUs, rounded down.
std::optional<std::uint64_t> cpu_quota(const std::string& group) {
  auto quota = count_in(group + "cpu.max");
  auto period = count_in(group + "cpu.max", 1);
  if (!quota) {
    quota = count_in(group + "cpu.cfs_quota_us");
    period = count_in(group + "cpu.cfs_period_us");
  }
  if (!quota || !period || *period == 0) return std::nullopt;
  return *quota / *period;
}

/// Room for 8192 CPUs, the most that Linux can be built for.
using cpu_mask = std::array<cpu_set_t, 8>;
constexpr int max_cpus = sizeof(cpu_mask) * 8;

/// The main thread's mask as it was before any thread was pinned.
const std::vector<int>& allowed_cpus() {
  static const std::vector<int> cpus = [] {
    cpu_mask mask{};
    if (::sched_getaffinity(::getpid(), sizeof mask, mask.data()) != 0) return std::vector<int>{0};
    std::vector<int> found;
    for (int cpu = 0; cpu < max_cpus; ++cpu)
      if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) found.push_back(cpu);
    return found;
  }();
  return cpus;
}

}  // namespace

std::uint64_t available_memory(std::string_view root) {
  std::uint64_t room = system_memory(root, "MemAvailable:");
  for (const std::string& group : control_groups(root, "memory")) {
    const std::uint64_t limit = memory_limit(group);
    room = std::min(room, left_of(limit, memory_held(group)));
  }
  return room;
}

std::uint64_t total_memory(std::string_view root) {
  std::uint64_t total = system_memory(root, "MemTotal:");
  for (const std::string& group : control_groups(root, "memory"))
    total = std::min(total, memory_limit(group));
  return total;
}

std::vector<int> physical_cores(std::string_view root) {
  std::vector<int> cores;
  std::set<std::uint64_t> seen;  // A core is identified by its lowest logical CPU.
  for (const int cpu : allowed_cpus()) {
    const auto siblings =
        fmt::format("{}/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", root, cpu);
    if (seen.insert(count_in(siblings).value_or(cpu)).second) cores.push_back(cpu);
  }
  // Sort by ACPI's performance rating, in which an efficiency core gets about 2/3 of a performance core's.
  std::map<int, std::uint64_t> rating;
  for (const int cpu : cores)
    rating[cpu] = count_in(fmt::format("{}/sys/devices/system/cpu/cpu{}/acpi_cppc/highest_perf", root, cpu))
                      .value_or(0);
  std::ranges::stable_sort(cores, std::greater{}, [&](int cpu) { return rating[cpu]; });
  return cores;
}

int usable_cores(std::string_view root) {
  std::uint64_t cores = physical_cores(root).size();
  for (const std::string& group : control_groups(root, "cpu"))
    cores = std::min(cores, cpu_quota(group).value_or(cores));
  return std::max(1, static_cast<int>(cores));
}

bool pin_this_thread(int cpu) {
  allowed_cpus();
  if (cpu < 0 || cpu >= max_cpus) return false;
  cpu_mask mask{};
  CPU_SET_S(cpu, sizeof mask, mask.data());
  return ::sched_setaffinity(0, sizeof mask, mask.data()) == 0;
}

bool keep_this_thread_off(int cpu) {
  allowed_cpus();
  cpu_mask mask{};
  if (::sched_getaffinity(0, sizeof mask, mask.data()) != 0) return false;
  CPU_CLR_S(cpu, sizeof mask, mask.data());
  return ::sched_setaffinity(0, sizeof mask, mask.data()) == 0;
}

}  // namespace strata::detail
