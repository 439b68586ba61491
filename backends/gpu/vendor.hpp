#pragma once

// The few calls that the back end makes of a vendor's runtime. Each vendor's folder defines them. Failures
// are thrown as `error`.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gpu/stream.hpp"
#include "strata/backend/concept.hpp"
#include "strata/os/hardware.hpp"

namespace strata::detail::gpu::vendor {

/// A stream, an event or a graph, which is destroyed when the last copy goes.
using handle = std::shared_ptr<void>;

struct listed_card {
  std::uint64_t total_bytes = 0;
  bool is_integrated = false;
  std::string problem;  ///< Why this build cannot use it, and the cure. Empty if it can.
};

/// By their numbers. Throws `no_usable_card` if there is no working driver.
std::vector<listed_card> list_cards();

struct card {
  std::string name;
  std::uint64_t total_bytes = 0;
  std::uint64_t overhead_bytes = 0;
  /// It has a Windows display driver, which holds work back until it is flushed, pins only so much RAM, and
  /// may overstate the free VRAM.
  bool is_wddm = false;
  std::uint64_t luid = 0;  ///< How Windows knows it.
  stream limits;           ///< Without a handle.
};

/// Starts the runtime on a listed card that has no problem, loads every kernel, and selects the card.
card open(int device);

/// The calls below, and launches, apply to the device that their thread selected last.
void select(int device);

std::uint64_t free_bytes();
/// Unset where the system does not say.
std::optional<card_budgets> budgets(const card& opened);

/// With unknown contents.
memory allocate(std::size_t bytes);
memory allocate_pinned(std::size_t bytes);
/// Null if the system refuses.
memory pin(std::byte* pages, std::size_t bytes);

/// It waits for no other stream.
handle create_stream();
/// Both ends are in device or pinned memory.
void copy(const stream& on, void* to, const void* from, std::size_t bytes);
void clear(const stream& on, void* to, std::size_t bytes);
/// Has the driver hand the stream's work to the device, without waiting for it.
void flush(const stream& on);
void drain(const stream& on);

handle create_event(bool timed);
void signal(const stream& on, const handle& event);
bool happened(const handle& event);
void wait(const handle& event);
void hold(const stream& on, const handle& event);
double seconds_between(const handle& earlier, const handle& later);

/// Turns the launches that `work` makes into a graph that is ready to run.
handle capture(const stream& on, const std::function<void()>& work);
void replay(const stream& on, const handle& graph);

}  // namespace strata::detail::gpu::vendor
