#pragma once

// The GPU's layout of `routed_layer::work_list`: the device memory through which a MoE layer's decode kernels
// (route, experts, fetch, combine) pass data to each other.

#include "strata/backend/expert_operations.hpp"

namespace strata::detail::gpu {

inline constexpr int group_capacity = 4;

/// One packed expert in device memory, and up to `group_capacity` selections that chose it. An expert with
/// more selections has several groups.
struct alignas(16) selection_group {
  const std::byte* weights;
  std::int32_t count;
  std::int32_t expert;
  std::int16_t selections[group_capacity];  ///< Ascending.
  std::int32_t host_rows;                   ///< Set by the fetch kernel: see `expert_fetch`.
};

struct group_list {
  std::int32_t count;
  selection_group groups[max_decode_selections];
};

/// A copy of the part of `expert_mailbox` that starts at `planned`.
struct alignas(16) fetch_plan {
  std::uint32_t ticket;
  std::int32_t count;
  expert_fetch fetches[max_decode_selections];
};

/// Lets one block of a kernel wait for the host on behalf of all (see await_host.cuh). The router kernel
/// resets it.
struct host_relay {
  enum : std::uint32_t { unknown, answered, alarmed };
  std::uint32_t arrivals;
  std::uint32_t outcome;
};

struct alignas(device_alignment) moe_work_list {
  /// The experts that the GPU runs next. The router kernel lists the cached ones. Once they have run, the
  /// fetch kernel lists those that have been copied since.
  group_list present;

  /// The experts that were neither cached nor skipped. Their `weights` are null.
  group_list missed;
  /// Not zero for each selection that missed. The fetch kernel clears the entries of the experts that it
  /// copies, which leaves those that the CPU runs.
  std::uint8_t on_host[max_decode_selections];

  host_relay planned, served;
  fetch_plan plan;

  /// The `experts_scratch_bytes(shape)` after this struct, where the expert kernels keep intermediate
  /// results.
  STRATA_HOST_DEVICE std::byte* scratch() { return reinterpret_cast<std::byte*>(this + 1); }
};

STRATA_HOST_DEVICE moe_work_list& work_list_of(const routed_layer& layer) {
  return *reinterpret_cast<moe_work_list*>(layer.work_list);
}

}  // namespace strata::detail::gpu
