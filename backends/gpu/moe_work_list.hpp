#pragma once

// The notes that the steps of a decode window's routed feed-forward leave for each other in device memory.

#include "strata/backend/expert_operations.hpp"

namespace strata::detail::gpu {

inline constexpr int group_capacity = 4;

/// One packed expert in device memory, and some picks that chose it. An expert with more picks than a group
/// holds has several groups.
struct alignas(16) selection_group {
  const std::byte* weights;
  std::int32_t count;
  std::int32_t expert;
  std::int16_t selections[group_capacity];  ///< Ascending.
};

struct group_list {
  std::int32_t count;
  selection_group groups[max_decode_selections];
};

/// The mailbox from `planned` on.
struct alignas(16) fetch_plan {
  std::uint32_t ticket;
  std::int32_t count;
  expert_fetch fetches[max_decode_selections];
};

/// How the blocks of one kernel share a wait for the host. Routing resets it.
struct host_relay {
  enum : std::uint32_t { unknown, answered, alarmed };
  std::uint32_t arrivals;
  std::uint32_t outcome;
};

struct alignas(device_alignment) moe_work_list {
  /// The experts that the device runs: routing lists the cached ones, and the fetch adds its own.
  group_list present;

  /// The experts that were neither cached nor skipped, with null weights.
  group_list missed;
  /// Not zero for each pick that missed and, once the fetch has run, was left to the host.
  std::uint8_t on_host[max_decode_selections];

  host_relay planned, served;
  fetch_plan plan;

  /// The `experts_scratch_bytes(shape)` that follow, where the expert kernels keep their intermediates.
  STRATA_HOST_DEVICE std::byte* scratch() { return reinterpret_cast<std::byte*>(this + 1); }
};

STRATA_HOST_DEVICE moe_work_list& work_list_of(const routed_layer& layer) {
  return *reinterpret_cast<moe_work_list*>(layer.work_list);
}

}  // namespace strata::detail::gpu
