#pragma once

// The one model of decode speed. Decode is bound by memory bandwidth, so a token takes the bytes that it
// reads divided by the bandwidth of wherever they are. The planner's layer split, the benchmark's ceiling and
// the doctor's estimates all come from here.

#include "strata/runtime/plan/bandwidths.hpp"
#include "strata/runtime/plan/engine_plan.hpp"

namespace strata::detail {

/// Every empirical constant of the speed model, so that it can be recalibrated in one place. Bandwidths are
/// in bytes a second. The assumed ones apply only where nothing was measured.
namespace calibration {

/// How much more often cached experts are selected than their share suggests; 0 would be uniform routing. It
/// fits the figures published for Flash-Next: 67% hits with an eighth of the experts cached, 81% with a
/// quarter.
inline constexpr double expert_skew = 14;
/// The fixed cost of a GPU decode step's many small kernels, which bandwidth does not account for.
inline constexpr double kernel_overhead_seconds = 2.7e-3;
/// The share of PCIe's and the cores' bandwidth that cache misses use. A layer misses only a few experts, so
/// they seldom divide evenly between the two.
inline constexpr double miss_efficiency = 0.75;
/// A typical step with the MTP layer's drafts: the tokens that it yields, the experts that it runs as a
/// multiple of one token's, and the time spent on drafting as a share of the device's other work.
inline constexpr double drafted_step_tokens = 2.15, drafted_step_experts = 2.5, drafting_share = 0.15;
/// The range of real speeds, as multiples of the modelled one, for a PC whose GPU has not been measured.
inline constexpr double slowest_factor = 0.6, fastest_factor = 1.25;

/// No driver reports VRAM bandwidth. GPUs of the last three generations read 20 to 55 times their VRAM's size
/// in a second.
inline constexpr double vram_reads_per_second = 42;
inline constexpr double max_vram_bandwidth = 4e12;
/// A PCIe 3.0 lane carries 0.985 GB/s, of which copies get about four fifths. Each generation doubles it.
inline constexpr double pcie3_lane_bandwidth = 0.8e9;
inline constexpr double assumed_pcie_bandwidth = 12e9;
inline constexpr double assumed_ram_bandwidth = 30e9;
/// The weights that one CPU core's GEMV kernels get through, indexed by `instruction_set`.
inline constexpr double core_bandwidth[] = {0.5e9, 2.5e9, 5e9, 6e9};
/// What a desktop's PCIe and CPU cores together deliver for cache misses. The layer split assumes it.
inline constexpr double assumed_miss_bandwidth = 50e9;
/// Indexed by `drive_kind`: unknown, NVMe, SATA or USB SSD, hard disk, network share.
inline constexpr double assumed_disk_bandwidth[] = {1e9, 2.5e9, 0.5e9, 0.04e9, 0.1e9};

}  // namespace calibration

/// The bytes of weights that decoding one token reads.
struct token_bytes {
  double dense = 0;   ///< The weights that every token uses.
  double routed = 0;  ///< The experts that one token selects.
};

/// The seconds that one token takes, by where they are spent.
struct decode_time {
  double device = 0;  ///< Reading the dense weights and the cached experts.
  double misses = 0;  ///< Running the other experts, shared between copies over PCIe and the CPU.
  double disk = 0;    ///< Waiting for the experts that are not in RAM either.

  double total() const { return device + misses + disk; }
};

/// The share of selections that the expert cache serves, if it holds `cached_share` (0 to 1) of all experts.
double expected_hit_rate(double cached_share);
double expected_hit_rate(const memory_plan& plan);

/// A lower bound from bandwidth alone, with every expert in RAM and no speculative decoding.
decode_time decode_floor(const token_bytes& bytes, double hit_rate, const bandwidths& rates);

/// A PC as the speed model sees it.
struct speed_inputs {
  bandwidths rates;  ///< `device` is 0 if there is no GPU.
  double disk_bandwidth = 0;
  double vram_share = 0, ram_share = 0;  ///< The share of all experts that each has room for.
  bool has_draft_layer = true;
};

/// `decode_floor`, plus what real steps lose to it and the wait for the disk, with drafts if they pay.
decode_time estimate_decode(const token_bytes& bytes, const speed_inputs& pc);

/// Bandwidths in bytes a second, estimated from the hardware's specifications.
double estimate_vram_bandwidth(std::uint64_t vram_bytes);
/// 0 if `generation` is 0, which means unknown.
double estimate_pcie_bandwidth(int generation, int lanes);
/// Limited by the cores' kernels or by the RAM. `ram_bandwidth` is 0 if it was not measured.
double estimate_cpu_bandwidth(int cores, instruction_set isa, double ram_bandwidth);

/// A model's memory plan on this machine, and the machine's measured bandwidths.
struct machine_survey {
  engine_plan plan;
  bandwidths rates;
};

/// Plans and measures, but loads no weights. Like `open_engine`, it is defined by the back end that the
/// program is linked with. Without `measures` it only plans, which is quick and takes no memory.
machine_survey survey_machine(const std::filesystem::path& model, const engine_options& options,
                              bool measures = true);

/// `decode_floor` for the surveyed model and machine.
double decode_floor_seconds(const machine_survey& survey, double hit_rate);

/// `estimate_decode` for the surveyed model and machine, in tokens a second.
double expected_decode_rate(const machine_survey& survey);

/// Why this program's GPU back end can use no GPU, and the remedy. Unset if it can use one, or if the program
/// has no GPU back end.
std::optional<std::string> problem_with_cards();

}  // namespace strata::detail
