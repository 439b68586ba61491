#pragma once

// What cards.cpp shares with calls.cpp: the state of an opened GPU, and how SYCL's errors become ours.

#include <atomic>
#include <mutex>
#include <sycl/queue.hpp>

#include "gpu/vendor.hpp"

namespace strata::detail::gpu {

/// Each GPU has a context of its own, so that no other GPU maps its memory.
struct opened_card {
  explicit opened_card(const sycl::device& chosen) : device(chosen), context(chosen) {}

  sycl::device device;
  sycl::context context;
  std::atomic<std::uint64_t> allocated = 0;  ///< Bytes of device memory.
  std::mutex guard;                          ///< Guards `queues`.
  std::vector<std::weak_ptr<sycl::queue>> queues;
};

/// The GPU that this thread selected last.
opened_card& selected_card();

/// Throws `error`. `job` completes "SYCL could not ...".
[[noreturn]] void report(const sycl::exception& problem, std::string_view job);

template <class Call>
auto checked(std::string_view job, const Call& call) {
  try {
    return call();
  } catch (const sycl::exception& problem) {
    report(problem, job);
  }
}

}  // namespace strata::detail::gpu
