// The memory and cores that Windows lets this process use. A job object plays the role of a cgroup. The
// `root` parameters are ignored.
#include <algorithm>
#include <bit>
#include <set>

#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"
#include "strata/os/cores.hpp"
#include "strata/os/hardware.hpp"
#include "strata/os/memory.hpp"
#include "system.hpp"
// Must be included after windows.h.
#include <psapi.h>

namespace strata::detail {
namespace {

/// A logical CPU is numbered `processor group * group_size + index within the group`.
constexpr int group_size = 64;

MEMORYSTATUSEX memory_status() {
  MEMORYSTATUSEX status{.dwLength = sizeof status};
  if (!::GlobalMemoryStatusEx(&status))
    fail("Windows will not say how much memory is free: {}; restart it", windows::describe_error());
  return status;
}

/// The limits of this process's job object, or all zeros if it is not in a job.
template <class Limits>
Limits job_limits(JOBOBJECTINFOCLASS kind) {
  Limits limits{};
  return ::QueryInformationJobObject(nullptr, kind, &limits, sizeof limits, nullptr) ? limits : Limits{};
}

std::uint64_t job_commit_limit() {
  const auto job = job_limits<JOBOBJECT_EXTENDED_LIMIT_INFORMATION>(JobObjectExtendedLimitInformation);
  const DWORD set = job.BasicLimitInformation.LimitFlags;
  return std::min<std::uint64_t>(set & JOB_OBJECT_LIMIT_PROCESS_MEMORY ? job.ProcessMemoryLimit : UINT64_MAX,
                                 set & JOB_OBJECT_LIMIT_JOB_MEMORY ? job.JobMemoryLimit : UINT64_MAX);
}

std::uint64_t own_commit() {
  PROCESS_MEMORY_COUNTERS counters{};
  return ::GetProcessMemoryInfo(::GetCurrentProcess(), &counters, sizeof counters) ? counters.PagefileUsage
                                                                                   : 0;
}

/// The logical CPUs of a core that this process may use. A process with a restricted affinity mask is
/// confined to one processor group.
KAFFINITY allowed_of(const GROUP_AFFINITY& core) {
  DWORD_PTR own = 0, all = 0;
  GROUP_AFFINITY home{};
  if (!::GetProcessAffinityMask(::GetCurrentProcess(), &own, &all) || own == all ||
      !::GetThreadGroupAffinity(::GetCurrentThread(), &home))
    return core.Mask;
  return core.Group == home.Group ? core.Mask & own : 0;
}

std::vector<int> find_cores() {
  DWORD size = 0;
  ::GetLogicalProcessorInformationEx(RelationProcessorCore, nullptr, &size);
  std::vector<std::byte> records(size);
  const auto record_at = [&](std::size_t at) {
    return reinterpret_cast<SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX*>(records.data() + at);
  };
  if (!::GetLogicalProcessorInformationEx(RelationProcessorCore, record_at(0), &size)) return {0};

  // The faster a core, the higher its efficiency class.
  std::set<std::pair<int, int>> ranked;
  for (std::size_t at = 0; at < size; at += record_at(at)->Size) {
    const PROCESSOR_RELATIONSHIP& core = record_at(at)->Processor;
    const int efficiency_class =
        reinterpret_cast<const BYTE*>(&core)[1];  // Older MinGW headers have no name for it.
    if (const KAFFINITY allowed = allowed_of(core.GroupMask[0]))
      ranked.emplace(-efficiency_class, core.GroupMask[0].Group * group_size + std::countr_zero(allowed));
  }
  std::vector<int> cores;
  for (const auto& [rank, cpu] : ranked) cores.push_back(cpu);
  return cores.empty() ? std::vector{0} : cores;
}

/// The usable cores, cached on the first call, which comes before any thread is pinned.
const std::vector<int>& first_cores() {
  static const std::vector<int> cores = find_cores();
  return cores;
}

}  // namespace

std::uint64_t available_memory(std::string_view /*root*/) {
  const MEMORYSTATUSEX status = memory_status();
  return std::min(
      {status.ullAvailPhys, commit_left().value_or(UINT64_MAX), left_of(job_commit_limit(), own_commit())});
}

std::uint64_t total_memory(std::string_view /*root*/) {
  return std::min(memory_status().ullTotalPhys, job_commit_limit());
}

std::vector<int> physical_cores(std::string_view /*root*/) { return first_cores(); }

int usable_cores(std::string_view /*root*/) {
  constexpr DWORD whole_machine = 10000;
  auto cores = static_cast<DWORD>(first_cores().size());
  const auto rate = job_limits<JOBOBJECT_CPU_RATE_CONTROL_INFORMATION>(JobObjectCpuRateControlInformation);
  if (rate.ControlFlags & JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP)
    cores = std::min(cores, rate.CpuRate * ::GetActiveProcessorCount(ALL_PROCESSOR_GROUPS) / whole_machine);
  return std::max(1, static_cast<int>(cores));
}

bool pin_this_thread(int cpu) {
  first_cores();
  if (cpu < 0 || cpu / group_size >= ::GetActiveProcessorGroupCount()) return false;
  const GROUP_AFFINITY place{.Mask = KAFFINITY{1} << cpu % group_size,
                             .Group = static_cast<WORD>(cpu / group_size)};
  return ::SetThreadGroupAffinity(::GetCurrentThread(), &place, nullptr) != 0;
}

bool keep_this_thread_off(int cpu) {
  first_cores();
  GROUP_AFFINITY place{};
  if (!::GetThreadGroupAffinity(::GetCurrentThread(), &place)) return false;
  if (cpu >= 0 && cpu / group_size == place.Group) place.Mask &= ~(KAFFINITY{1} << cpu % group_size);
  return place.Mask != 0 && ::SetThreadGroupAffinity(::GetCurrentThread(), &place, nullptr) != 0;
}

}  // namespace strata::detail
