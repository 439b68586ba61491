#pragma once

// The doctor's first step: finds out what hardware this machine has, and how fast it is.

#include <set>

#include "strata/options.hpp"
#include "strata/os/child_process.hpp"
#include "strata/os/hardware.hpp"
#include "strata/runtime/plan/bandwidths.hpp"

namespace strata::detail::doctor {

/// The disk that holds the models.
struct drive {
  std::string folder;
  drive_kind kind = drive_kind::unknown;
  std::optional<std::uint64_t> free_bytes;
  double measured_rate = 0;  ///< 0 if there was no file to measure it on.
};

/// Every fact that the advice is based on. Sizes are in bytes, and rates in bytes a second.
struct machine {
  std::string backend = "cpu";    ///< The back end that the program was built with: cpu, cuda, hip or sycl.
  int least_nvidia_driver = 525;  ///< The oldest driver that the build runs on: 525 for CUDA 12, 580 for 13.
  std::vector<graphics_card> cards;

  std::string processor;
  int cores = 1;
  instruction_set isa = instruction_set::avx2;

  std::uint64_t ram = 0, available_ram = 0;
  double ram_rate = 0;  ///< 0 if too little RAM was free to measure it.
  /// The memory that the system will still commit (RAM plus page file). Unset if it sets no limit.
  std::optional<std::uint64_t> commit_left;

  drive models;
  std::set<std::string, std::less<>> downloaded;  ///< The Flash-Next quants that are downloaded already.
};

/// The fields that `read_nvidia_cards` expects from nvidia-smi.
inline constexpr std::string_view nvidia_query =
    "driver_version,compute_cap,memory.total,pcie.link.gen.max,pcie.link.width.current,name";

/// Parses nvidia-smi's CSV, printed with no header and no units. Lines that describe no GPU, such as error
/// messages, are ignored.
std::vector<graphics_card> read_nvidia_cards(std::string_view csv);

/// Examines this machine's GPUs, RAM and disk, capped by the limits in `options`. The disk is the one that
/// holds `model` if that is a path, and otherwise the one that downloads go to. `nvidia_smi` must print what
/// `read_nvidia_cards` parses. The caller fills in the build's fields, and calls `examine_cpu`. Nothing is
/// downloaded or written.
machine examine(const std::string& model, const engine_options& options, const command& nvidia_smi);

/// Adds the threads and the instruction set that the CPU back end `host` uses, and measures RAM bandwidth.
template <backend Backend>
void examine_cpu(machine& pc, Backend& host) {
  pc.cores = host.info().threads;
  pc.isa = host.info().isa;
  if (pc.available_ram > gib) pc.ram_rate = measure_bandwidths(host).host;
}

}  // namespace strata::detail::doctor
