// Finds Intel's GPUs, and checks them against what the kernels need.

#include "cards.hpp"

#include <algorithm>
#include <map>

#include "gpu/card_choice.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"
#include "strata/os/variables.hpp"

namespace strata::detail::gpu {
namespace {

namespace about = sycl::info::device;
namespace about_intel = sycl::ext::intel::info::device;

/// What the kernels are planned for, and every Arc has.
constexpr std::size_t shared_bytes = 64 * kib, block_threads = 1024, warp_lanes = 32;

thread_local opened_card* current = nullptr;

/// SYCL lists each GPU twice, under Level Zero and under OpenCL, and may list the CPU too. Only Level Zero's
/// are taken, unless the user has chosen with SYCL's own variable.
std::vector<sycl::device> find_devices() {
  // An Arc allows at most 4 GiB in one allocation, and the expert cache is one. With this, Level Zero lifts
  // the limit and compiles kernels for 64-bit offsets.
  set_variable("UR_L0_ENABLE_RELAXED_ALLOCATION_LIMITS", "1");
  std::vector<sycl::device> found;
  try {
    found = sycl::device::get_devices();
  } catch (const sycl::exception& problem) {
    fail<no_usable_card>("SYCL finds no usable card ({}); check that sycl-ls lists one", problem.what());
  }
  if (!all_variables().contains("ONEAPI_DEVICE_SELECTOR")) {
    std::erase_if(found, [](const sycl::device& device) {
      return !device.is_gpu() || device.get_backend() != sycl::backend::ext_oneapi_level_zero;
    });
  }
  if (found.empty())
    fail<no_usable_card>(
        "SYCL finds no Intel GPU; install its Level Zero driver, join the group render, turn on "
        "resizable BAR, and check that sycl-ls lists the card");
  // The kernels keep much in registers, so let the driver give a thread twice as many. The CPU's driver
  // refuses this option, and so also the kernel property that stands for it.
  const std::string options = "SYCL_PROGRAM_APPEND_COMPILE_OPTIONS";
  if (std::ranges::all_of(found, &sycl::device::is_gpu) && !all_variables().contains(options))
    set_variable(options, "-ze-intel-enable-auto-large-GRF-mode");
  return found;
}

/// It is never destroyed, because the SYCL runtime may end before static objects do.
const std::vector<sycl::device>& devices() {
  static const auto* found = new std::vector(find_devices());
  return *found;
}

std::string_view what_it_lacks(const sycl::device& device) {
  if (std::ranges::count(device.get_info<about::sub_group_sizes>(), warp_lanes) == 0)
    return "sub-groups of 32";
  if (device.get_info<about::max_work_group_size>() < block_threads) return "work-groups of 1,024";
  if (device.get_info<about::local_mem_size>() < shared_bytes) return "64 KiB of local memory";
  if (!device.has(sycl::aspect::fp16)) return "FP16";
  if (!device.has(sycl::aspect::usm_device_allocations) || !device.has(sycl::aspect::usm_host_allocations))
    return "unified shared memory";
  return {};
}

std::string problem_with(const sycl::device& device) {
  const std::string_view lacking = what_it_lacks(device);
  if (lacking.empty()) return {};
  return fmt::format("the {} lacks {}, which the kernels need; use an Arc", device.get_info<about::name>(),
                     lacking);
}

/// The query is deprecated, but oneAPI 2025 has no other.
bool is_integrated(const sycl::device& device) {
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wdeprecated-declarations"
  return device.get_info<about::host_unified_memory>();
#pragma clang diagnostic pop
}

/// The Xe-cores, each of which has its own shared memory. SYCL's compute units are their vector engines.
int multiprocessors_of(const sycl::device& device) {
  const bool has_cores = device.is_gpu() && device.has(sycl::aspect::ext_intel_gpu_eu_count_per_subslice);
  const std::uint32_t engines = has_cores ? device.get_info<about_intel::gpu_eu_count_per_subslice>() : 1;
  return static_cast<int>(ceil_div(device.get_info<about::max_compute_units>(), std::max(engines, 1U)));
}

}  // namespace

opened_card& selected_card() { return *current; }

void report(const sycl::exception& problem, std::string_view job) {
  fail("SYCL could not {} ({}); check the card and its driver with sycl-ls, {}", job, problem.what(),
       use_the_cpu());
}

std::vector<vendor::listed_card> vendor::list_cards() {
  std::vector<listed_card> cards;
  for (const sycl::device& device : devices()) {
    cards.push_back(checked("describe the card", [&] {
      return listed_card{device.get_info<about::global_mem_size>(), is_integrated(device),
                         problem_with(device)};
    }));
  }
  return cards;
}

void vendor::select(int device) {
  static std::mutex guard;
  static auto* opened = new std::map<int, opened_card>;
  const std::scoped_lock lock(guard);
  current =
      checked("start", [&] { return &opened->try_emplace(device, devices().at(device)).first->second; });
}

vendor::card vendor::open(int device) {
  select(device);
  const sycl::device& chosen = current->device;
  return checked("describe the card", [&] {
    return card{.name = chosen.get_info<about::name>(),
                .total_bytes = chosen.get_info<about::global_mem_size>(),
                .is_wddm = has_windows_display_drivers(),
                .limits = {.multiprocessors = multiprocessors_of(chosen), .max_shared_bytes = shared_bytes}};
  });
}

/// Counts no more than the largest allocation, so that a plan never needs a larger one. Not every driver
/// reports what other programs have taken.
std::uint64_t vendor::free_bytes() {
  const sycl::device& device = current->device;
  return checked("measure its memory", [&] {
    std::uint64_t free = left_of(device.get_info<about::global_mem_size>(), current->allocated);
    if (device.has(sycl::aspect::ext_intel_free_memory))
      free = std::min<std::uint64_t>(free, device.get_info<about_intel::free_memory>());
    return std::min<std::uint64_t>(free, device.get_info<about::max_mem_alloc_size>());
  });
}

std::optional<card_budgets> vendor::budgets(const card& /*opened*/) { return std::nullopt; }

}  // namespace strata::detail::gpu
