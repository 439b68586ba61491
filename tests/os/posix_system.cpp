#include <sched.h>
#include <sys/stat.h>

#include <algorithm>
#include <thread>

#include "gguf/checks.hpp"
#include "strata/core/sizes.hpp"
#include "strata/os/cores.hpp"
#include "strata/os/file.hpp"
#include "strata/os/memory.hpp"
#include "strata/os/staged_file.hpp"

using namespace strata::detail;
using namespace strata::test;

namespace {

/// A fake /proc and /sys for a machine with 16 GiB of RAM, of which 8 GiB are available.
struct fake_system {
  scratch_folder folder;
  std::string root = folder.path().string();

  explicit fake_system(std::string_view groups) {
    set("proc/meminfo", "MemTotal: 16777216 kB\nMemFree: 1024 kB\nMemAvailable: 8388608 kB\n");
    set("proc/self/cgroup", groups);
  }

  void set(const std::string& name, std::string_view text) const {
    create_folder((folder / name).parent_path());
    write_file(folder / name, text);
  }
};

}  // namespace

TEST_CASE("a named pipe is refused without waiting for a writer") {
  const scratch_folder folder;
  REQUIRE(::mkfifo((folder / "pipe").c_str(), 0600) == 0);
  check_refusal([&] { return file(folder / "pipe"); }, {"pipe", "not a regular file"});
}

TEST_CASE("memory is the least that the system and every enclosing cgroup allow") {
  SUBCASE("version 2") {
    const fake_system system("0::/user/app\n");
    system.set("sys/fs/cgroup/user/app/memory.max", "max\n");
    CHECK(available_memory(system.root) == 8 * gib);
    CHECK(total_memory(system.root) == 16 * gib);
    system.set("sys/fs/cgroup/user/memory.max", "1000\n");
    system.set("sys/fs/cgroup/user/memory.current", "900\n");
    system.set("sys/fs/cgroup/user/memory.stat",
               "anon 300\nfile 600\nshmem 100\ninactive_file 300\nactive_file 200\n");
    CHECK(available_memory(system.root) == 600);
    CHECK(total_memory(system.root) == 1000);
    system.set("sys/fs/cgroup/user/memory.high", "350\n");
    CHECK(available_memory(system.root) == 0);
  }
  SUBCASE("version 1, in a container that sees its own group at the top") {
    const fake_system system("5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n");
    system.set("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n");
    system.set("sys/fs/cgroup/memory/memory.usage_in_bytes", "900\n");
    system.set("sys/fs/cgroup/memory/memory.stat",
               "active_file 1\ntotal_inactive_file 30\ntotal_active_file 20\n");
    CHECK(available_memory(system.root) == 150);
  }
  SUBCASE("this machine") { CHECK(available_memory() <= total_memory()); }
}

TEST_CASE("hyper-threads count once, and a quota caps the cores" *
          doctest::skip(physical_cores("/none").size() < 2)) {
  const fake_system system("3:cpuset:/other\n2:cpu,cpuacct:/job\n0::/job\n");
  const std::vector<int> logical = physical_cores(system.root);
  system.set("sys/fs/cgroup/job/cpu.max", "max 100000\n");
  system.set("sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "-1\n");
  system.set("sys/fs/cgroup/cpu/job/cpu.cfs_period_us", "100000\n");
  CHECK(usable_cores(system.root) == std::ssize(logical));
  SUBCASE("version 2") { system.set("sys/fs/cgroup/job/cpu.max", "150000 100000\n"); }
  SUBCASE("version 1") { system.set("sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "50000\n"); }
  SUBCASE("one core") {
    for (const int cpu : logical)
      system.set("sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list",
                 "0-8191\n");
    CHECK(physical_cores(system.root) == std::vector{logical.front()});
  }
  CHECK(usable_cores(system.root) == 1);
}

TEST_CASE("performance cores come before efficiency cores" *
          doctest::skip(physical_cores("/none").size() < 2)) {
  const fake_system system("");
  std::vector<int> cores = physical_cores(system.root);
  for (const int cpu : cores)
    system.set("sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/acpi_cppc/highest_perf",
               cpu == cores.front() ? "39\n" : "64\n");
  std::ranges::rotate(cores, cores.begin() + 1);
  CHECK(physical_cores(system.root) == cores);
}

TEST_CASE("a pinned thread runs where it was put") {
  const std::vector<int> cores = physical_cores();
  std::thread([&] {
    CHECK(!pin_this_thread(-1));
    CHECK(pin_this_thread(cores.back()));
    CHECK(::sched_getcpu() == cores.back());
    CHECK(physical_cores() == cores);
    CHECK(!keep_this_thread_off(cores.back()));
    CHECK(::sched_getcpu() == cores.back());
  }).join();
}

TEST_CASE("a thread that is kept off a CPU leaves it" * doctest::skip(physical_cores().size() < 2)) {
  std::thread([] {
    const int before = ::sched_getcpu();
    CHECK(keep_this_thread_off(before));
    CHECK(::sched_getcpu() != before);
  }).join();
}
