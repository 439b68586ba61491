#pragma once

#include <algorithm>
#include <cstdint>

#include "strata/backend/concept.hpp"

namespace strata::detail {

/// A bump allocator: hands out consecutive, aligned parts of one allocation. With no base address it only
/// adds up their sizes, so the same code both measures a set of buffers for the memory plan and later lays
/// them out.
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

  /// Calls each of `layouts` starting from the same offset, so that their buffers overlap like a union's
  /// members. It is for buffers that are never in use together.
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

/// The bytes of buffers that the constructor `Layout(carver&, args...)` would take. Nothing is allocated.
template <class Layout, class... Args>
std::size_t measure(const Args&... args) {
  carver nowhere;
  [[maybe_unused]] const Layout layout(nowhere, args...);
  return nowhere.used();
}

/// A back end's sizing functions as plain pointers, so that the memory planner need not be a template.
struct backend_sizes {
  std::size_t (*workspace_bytes)(const model_shape&, pass, int rows, int context);
  std::size_t (*work_list_bytes)(const expert_shape&);
  std::size_t (*matrix_bytes)(const matrix&);
  std::size_t (*tower_workspace_bytes)(const tower_shape&,
                                       int patches) = nullptr;  ///< Only a `vision_backend`'s.
  bool divides_experts = false;

  template <class Backend>
  static backend_sizes of() {
    backend_sizes sizes{[](const model_shape& shape, pass kind, int rows, int context) {
                          return Backend::workspace_bytes(shape, kind, rows, context);
                        },
                        [](const expert_shape& shape) { return Backend::work_list_bytes(shape); },
                        [](const matrix& weights) { return Backend::matrix_bytes(weights); }};
    if constexpr (vision_backend<Backend>)
      sizes.tower_workspace_bytes = [](const tower_shape& shape, int patches) {
        return Backend::tower_workspace_bytes(shape, patches);
      };
    sizes.divides_experts = dividing_backend<Backend>;
    return sizes;
  }
};

}  // namespace strata::detail
