#pragma once

// The calls that the GPU back end makes to a vendor's runtime. backends/driver and the vendor's folder define
// them. Failures are thrown as `error`.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gpu/stream.hpp"
#include "strata/backend/concept.hpp"
#include "strata/os/hardware.hpp"

namespace strata::detail::gpu::vendor {

/// A stream, an event or a graph, which is destroyed with the last copy of the handle.
using handle = std::shared_ptr<void>;

struct listed_card {
  std::uint64_t total_bytes = 0;
  bool is_integrated = false;
  std::string problem;  ///< Why this build cannot use the GPU, and the remedy. Empty if it can.
};

/// Lists the GPUs in the order of their indices. Throws `no_usable_card` if there is no working driver.
std::vector<listed_card> list_cards();

struct card {
  std::string name;
  std::uint64_t total_bytes = 0;
  std::uint64_t overhead_bytes = 0;
  /// The GPU runs under a Windows display driver (WDDM), which delays work until it is flushed, limits pinned
  /// RAM, and may overstate the free VRAM.
  bool is_wddm = false;
  std::uint64_t luid = 0;  ///< Windows' identifier for the adapter.
  stream limits;           ///< The device's limits. Its `handle` is null.
};

/// Starts the runtime on a listed card that has no problem, and selects the card. If there are graphs, it
/// also loads every kernel.
card open(int device);

/// The calls below, and launches, apply to the device that their thread selected last.
void select(int device);

std::uint64_t free_bytes();
/// The VRAM and pinned RAM that Windows still allows. Unset where the system does not report them.
std::optional<card_budgets> budgets(const card& opened);

/// The memory is not zeroed.
memory allocate(std::size_t bytes);
memory allocate_pinned(std::size_t bytes);
/// Returns null if the system refuses to pin the pages. With STRATA_SEGMENTED_STEPS, only `copy` reads them.
memory pin(std::byte* pages, std::size_t bytes);

/// Creates a non-blocking stream, which does not synchronise with the default stream.
handle create_stream();
/// Both ends are in device or pinned memory.
void copy(const stream& on, void* to, const void* from, std::size_t bytes);
void clear(const stream& on, void* to, std::size_t bytes);
/// Makes the driver submit the stream's work to the device, without waiting for it to finish.
void flush(const stream& on);
void drain(const stream& on);

handle create_event(bool timed);
void signal(const stream& on, const handle& event);
bool happened(const handle& event);
void wait(const handle& event);
void hold(const stream& on, const handle& event);
double seconds_between(const handle& earlier, const handle& later);

// A vendor whose kernels cannot safely wait for the host defines STRATA_SEGMENTED_STEPS, and leaves out the
// next two. Its back end has no graphs, so the host answers each MoE layer before it queues the rest.

/// Captures the launches that `work` makes, and returns them as a graph that is ready to replay.
handle capture(const stream& on, const std::function<void()>& work);
void replay(const stream& on, const handle& graph);

}  // namespace strata::detail::gpu::vendor
