#pragma once

#include <algorithm>
#include <cstdint>

#include "strata/backend/operations.hpp"

namespace strata::detail {

/// Hands out consecutive, aligned parts of one allocation. With no base it only measures, so the code that
/// lays memory out is also the code that plans it.
class carver {
 public:
  carver() = default;
  explicit carver(std::byte* base) : base_(reinterpret_cast<std::uintptr_t>(base)) {}

  template <class T>
  T* take(std::size_t count) {
    T* part = reinterpret_cast<T*>(base_ + used_);
    used_ += aligned(count * sizeof(T));  // NOLINT(bugprone-sizeof-expression): T may be a pointer
    return part;
  }

  /// Lets each of `layouts` carve from the same place, for parts that are never alive together.
  template <class... Layouts>
  void overlay(Layouts&&... layouts) {
    const std::size_t start = used_;
    std::size_t end = start;
    ((used_ = start, layouts(), end = std::max(end, used_)), ...);
    used_ = end;
  }

  std::size_t used() const { return used_; }

 private:
  std::uintptr_t base_ = 0;
  std::size_t used_ = 0;
};

/// The bytes that `Layout(carver&, args...)` takes.
template <class Layout, class... Args>
std::size_t measure(const Args&... args) {
  carver nowhere;
  [[maybe_unused]] const Layout layout(nowhere, args...);
  return nowhere.used();
}

/// A back end's three sizing functions as plain pointers, so that the memory planner need not be a template.
struct backend_sizes {
  std::size_t (*workspace_bytes)(const model_shape&, pass, int rows, int context);
  std::size_t (*work_list_bytes)(const expert_shape&);
  std::size_t (*matrix_bytes)(const matrix&);

  template <class Backend>
  static backend_sizes of() {
    return {[](const model_shape& shape, pass kind, int rows, int context) {
              return Backend::workspace_bytes(shape, kind, rows, context);
            },
            [](const expert_shape& shape) { return Backend::work_list_bytes(shape); },
            [](const matrix& weights) { return Backend::matrix_bytes(weights); }};
  }
};

}  // namespace strata::detail
