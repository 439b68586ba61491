// Implements gpu/vendor.hpp's memory, streams and events for SYCL. A stream is an in-order queue.

#include <sycl/ext/oneapi/experimental/profiling_tag.hpp>
#include <sycl/usm.hpp>

#include "cards.hpp"
#include "gpu/card_choice.hpp"
#include "launch.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"

namespace strata::detail::gpu {
namespace {

/// SYCL makes a new event for each point in a queue, so this holds the latest.
struct reusable_event {
  bool is_timed = false;
  sycl::event latest;
};

sycl::queue& native(const stream& on) { return *static_cast<sycl::queue*>(on.handle); }
reusable_event& native(const vendor::handle& event) { return *static_cast<reusable_event*>(event.get()); }

/// Makes a failure in queued work come out of the call that waits for it.
void throw_first(const sycl::exception_list& problems) {
  if (problems.size() > 0) std::rethrow_exception(*problems.begin());
}

/// Owns `address` until `release` is called for it. That waits for the GPU first, as CUDA's free does and
/// SYCL's does not.
template <class Release>
memory owned(opened_card& card, void* address, Release release) {
  return {static_cast<std::byte*>(address), [&card, release](std::byte* unused) {
            try {
              const std::scoped_lock lock(card.guard);
              for (const auto& each : card.queues)
                if (const auto queue = each.lock()) queue->wait();
              release(unused);
            } catch (const sycl::exception&) {
              // The GPU has failed, and the next call to it says so.
            }
          }};
}

}  // namespace

memory vendor::allocate(std::size_t bytes) {
  opened_card& card = selected_card();
  // Level Zero grants more than is free, and then pages it out to RAM.
  void* address = bytes > free_bytes() ? nullptr : checked("allocate " + format_bytes(bytes), [&] {
    return sycl::aligned_alloc_device(device_alignment, bytes + device_alignment, card.device, card.context);
  });
  if (!address) refuse_for_lack_of_vram("allocate " + format_bytes(bytes));
  card.allocated += bytes;
  return owned(card, address, [&card, bytes](void* unused) {
    card.allocated -= bytes;
    sycl::free(unused, card.context);
  });
}

memory vendor::allocate_pinned(std::size_t bytes) {
  opened_card& card = selected_card();
  void* address = checked("allocate pinned memory", [&] {
    return sycl::aligned_alloc_host(device_alignment, bytes + device_alignment, card.context);
  });
  if (!address) refuse_to_pin(bytes);
  return owned(card, address, [&card](void* unused) { sycl::free(unused, card.context); });
}

/// SYCL can prepare existing pages for the copy engine, but cannot map them for kernels. OpenCL has no such
/// call, and copies from any pages.
memory vendor::pin(std::byte* pages, std::size_t bytes) {
  opened_card& card = selected_card();
  if (card.device.get_backend() == sycl::backend::opencl) return owned(card, pages, [](void* /*unused*/) {});
  try {
    oneapi::prepare_for_device_copy(pages, bytes, card.context);
  } catch (const sycl::exception&) {
    return nullptr;
  }
  return owned(card, pages,
               [&card](void* unused) { oneapi::release_from_device_copy(unused, card.context); });
}

vendor::handle vendor::create_stream() {
  opened_card& card = selected_card();
  const sycl::property::queue::in_order in_order;
  // A device without profiling tags must time every command, if any is to be timed.
  const sycl::property_list properties =
      card.device.has(sycl::aspect::ext_oneapi_queue_profiling_tag)
          ? sycl::property_list(in_order)
          : sycl::property_list(in_order, sycl::property::queue::enable_profiling());
  const auto queue = checked("create a stream", [&] {
    return std::make_shared<sycl::queue>(card.context, card.device, throw_first, properties);
  });
  const std::scoped_lock lock(card.guard);
  std::erase_if(card.queues, [](const auto& each) { return each.expired(); });
  card.queues.push_back(queue);
  // The stream's last handle waits for its work, since `owned` can no longer do so.
  return {queue.get(), [queue](void* /*same*/) {
            try {
              queue->wait();
            } catch (const sycl::exception&) {
              // The GPU has failed, and the next call to it says so.
            }
          }};
}

void submit(const stream& on, const std::function<void(sycl::handler&)>& command) {
  checked("launch a kernel", [&] { oneapi::submit(native(on), command); });
}

void vendor::copy(const stream& on, void* to, const void* from, std::size_t bytes) {
  checked("copy", [&] { oneapi::memcpy(native(on), to, from, bytes); });
}

void vendor::clear(const stream& on, void* to, std::size_t bytes) {
  checked("clear memory", [&] { oneapi::memset(native(on), to, 0, bytes); });
}

void vendor::flush(const stream& on) {
  checked("start its work", [&] { native(on).ext_oneapi_prod(); });
}

void vendor::drain(const stream& on) {
  checked("finish its work", [&] { native(on).wait_and_throw(); });
}

vendor::handle vendor::create_event(bool timed) {
  return std::make_shared<reusable_event>(reusable_event{.is_timed = timed});
}

void vendor::signal(const stream& on, const handle& event) {
  native(event).latest = checked("mark a stream", [&] {
    return native(event).is_timed ? oneapi::submit_profiling_tag(native(on))
                                  : native(on).ext_oneapi_submit_barrier();
  });
}

bool vendor::happened(const handle& event) {
  return checked("finish its work", [&] {
    return native(event).latest.get_info<sycl::info::event::command_execution_status>() ==
           sycl::info::event_command_status::complete;
  });
}

void vendor::wait(const handle& event) {
  checked("finish its work", [&] { native(event).latest.wait_and_throw(); });
}

void vendor::hold(const stream& on, const handle& event) {
  checked("hold a stream", [&] { native(on).ext_oneapi_submit_barrier({native(event).latest}); });
}

double vendor::seconds_between(const handle& earlier, const handle& later) {
  const auto nanoseconds_at = [](const handle& event) {
    return native(event).latest.get_profiling_info<sycl::info::event_profiling::command_end>();
  };
  return checked("time its work", [&] {
    return static_cast<double>(left_of(nanoseconds_at(later), nanoseconds_at(earlier))) / 1e9;
  });
}

}  // namespace strata::detail::gpu
