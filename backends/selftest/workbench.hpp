#pragma once

#include <algorithm>
#include <cstring>
#include <vector>

#include "selftest/random.hpp"
#include "strata/backend/concept.hpp"

namespace strata::detail::selftest {

/// A test fixture that puts data on a back end and reads it back. What it allocates is freed when it is
/// destroyed.
template <class Backend>
class workbench {
 public:
  explicit workbench(Backend& on) : backend(on) {}
  workbench(const workbench&) = delete;
  workbench& operator=(const workbench&) = delete;

  Backend& backend;

  template <class T = float>
  T* zeros(std::size_t count) {
    return keep<T>(backend.allocate(count * sizeof(T)));
  }

  /// Device memory with every bit set, so that unwritten floats are NaN and unwritten integers are -1.
  template <class T = float>
  T* poisoned(std::size_t count) {
    auto* result = zeros<std::byte>(count * sizeof(T));
    const std::vector<std::byte> poison(std::min(count * sizeof(T), staging_bytes), std::byte{0xFF});
    for (std::size_t at = 0; at < count * sizeof(T); at += staging_bytes) {
      write(result + at, poison.data(), std::min(staging_bytes, count * sizeof(T) - at));
    }
    return reinterpret_cast<T*>(result);
  }

  /// Zeroed, at the same address for host and device.
  template <class T = float>
  T* pinned(std::size_t count) {
    return keep<T>(backend.allocate_pinned(count * sizeof(T)));
  }

  template <class T>
  T* upload(const std::vector<T>& values) {
    T* result = zeros<T>(values.size());
    write(result, values.data(), values.size());
    return result;
  }

  matrix load(const host_matrix& weights) {
    matrix result{nullptr, weights.format, weights.rows, weights.columns};
    result.data = zeros<std::byte>(Backend::matrix_bytes(result));
    backend.load_matrix(result, weights.bytes.data());
    return result;
  }

  /// A window whose workspace is filled with NaN. Without `segments`, it is the start of one sequence that
  /// has no state.
  window window_of(pass kind, int rows, std::size_t workspace_bytes = 0, int context = 0,
                   std::vector<segment> segments = {}) {
    if (segments.empty()) segments.push_back({.rows = rows});
    return {.kind = kind,
            .rows = rows,
            .context = context > 0 ? context : rows,
            .segment_count = static_cast<int>(segments.size()),
            .segments = upload(segments),
            .workspace = poisoned<std::byte>(workspace_bytes),
            .workspace_size = workspace_bytes};
  }

  /// Like `window_of`, with as much workspace as the back end asks for.
  window window_for(const model_shape& shape, pass kind, int rows, int context = 0,
                    std::vector<segment> segments = {}) {
    const std::size_t bytes = Backend::workspace_bytes(shape, kind, rows, context > 0 ? context : rows);
    return window_of(kind, rows, bytes, context, std::move(segments));
  }

  // The next three are ordered after all the work in the compute queue, and block until done.

  template <class T>
  void write(T* to, const T* from, std::size_t count) {
    in_stages(count * sizeof(T), [&](std::size_t at, std::size_t bytes) {
      std::memcpy(staging(), reinterpret_cast<const std::byte*>(from) + at, bytes);
      copy_now(reinterpret_cast<std::byte*>(to) + at, staging(), bytes);
    });
  }

  template <class T>
  std::vector<T> download(const T* from, std::size_t count) {
    std::vector<T> result(count);
    in_stages(count * sizeof(T), [&](std::size_t at, std::size_t bytes) {
      copy_now(staging(), reinterpret_cast<const std::byte*>(from) + at, bytes);
      std::memcpy(reinterpret_cast<std::byte*>(result.data()) + at, staging(), bytes);
    });
    return result;
  }

  void finish() { backend.wait(backend.mark(queue::compute)); }

 private:
  static constexpr std::size_t staging_bytes = 1 << 20;

  template <class T>
  T* keep(memory block) {
    return reinterpret_cast<T*>(kept_.emplace_back(std::move(block)).get());
  }

  std::byte* staging() {
    if (!staging_) staging_ = pinned<std::byte>(staging_bytes);
    return staging_;
  }

  template <class Stage>
  static void in_stages(std::size_t bytes, Stage stage) {
    for (std::size_t at = 0; at < bytes; at += staging_bytes) stage(at, std::min(staging_bytes, bytes - at));
  }

  void copy_now(std::byte* to, const std::byte* from, std::size_t bytes) {
    backend.copy(queue::compute, to, from, bytes);
    finish();
  }

  std::vector<memory> kept_;
  std::byte* staging_ = nullptr;
};

}  // namespace strata::detail::selftest
