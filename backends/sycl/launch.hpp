#pragma once

// How a `__global__` function becomes a SYCL kernel: SYCL's version of gpu/cuda_dialect.hpp, and `launch`.

#include <functional>
#include <sycl/ext/oneapi/experimental/enqueue_functions.hpp>
#include <sycl/ext/oneapi/work_group_scratch_memory.hpp>
#include <sycl/ext/oneapi/work_group_static.hpp>

#include "gpu/plain/builtins.hpp"
#include "gpu/stream.hpp"

#define STRATA_SHARED(name, ...)                                   \
  const auto name##_site = [] {};                                  \
  auto& name = *reinterpret_cast<std::add_pointer_t<__VA_ARGS__>>( \
      &shared_variable<__VA_ARGS__, decltype(name##_site)>)

namespace strata::detail::gpu {

namespace oneapi = sycl::ext::oneapi::experimental;

inline constexpr int warp_size = 32;

/// Stands in for a `T`, since SYCL refuses shared variables of types with default member initialisers.
template <class T>
struct alignas(max(alignof(T), 16U)) shared_storage {
  unsigned char bytes[sizeof(T)];
};

/// `Site` is a type that is local to the declaring function, so that each declaration has its own variable.
template <class T, class Site>
oneapi::work_group_static<shared_storage<T>> shared_variable;

/// SYCL needs a kernel's function at compile time, so each has a function of its own that submits it.
template <class... Parameters>
struct kernel_entry {
  void (*submit)(sycl::handler&, sycl::nd_range<3>, std::size_t shared_bytes, const Parameters&...);
};

/// Runs `Body` in sub-groups of the size of a warp.
template <class Body>
struct in_warps {
  Body body;

  void operator()(sycl::nd_item<3> /*item*/) const { body(); }
  auto get(oneapi::properties_tag /*tag*/) const {
    return oneapi::properties{oneapi::sub_group_size<warp_size>};
  }
};

template <auto Kernel, class... Parameters>
void submit_kernel(sycl::handler& handler, sycl::nd_range<3> range, std::size_t shared_bytes,
                   const Parameters&... arguments) {
  static_assert((sizeof(Parameters) + ... + 0) <= 2048, "an Arc takes at most 2 KiB of kernel arguments");
  const auto body = [arguments...] {
#ifdef __SYCL_DEVICE_ONLY__
    Kernel(arguments...);
#else
    (static_cast<void>(arguments), ...);
#endif
  };
  // OpenCL refuses dynamic shared memory of no bytes.
  const oneapi::properties scratch{oneapi::work_group_scratch_size(max(shared_bytes, 16U))};
  oneapi::nd_launch(handler, oneapi::launch_config(range, scratch), in_warps<decltype(body)>{body});
}

template <auto Kernel, class... Parameters>
constexpr kernel_entry<Parameters...> entry_of(void (*)(Parameters...)) {
  return {submit_kernel<Kernel, Parameters...>};
}

template <auto Kernel>
inline constexpr auto entry_point = entry_of<Kernel>(Kernel);

/// Queues what `command` tells the handler.
void submit(const stream& on, const std::function<void(sycl::handler&)>& command);

template <class... Parameters>
void launch(const stream& on, kernel_entry<Parameters...> kernel, dim3 grid, dim3 block,
            std::size_t shared_bytes, std::type_identity_t<Parameters>... arguments) {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  // In SYCL the last dimension varies fastest.
  const sycl::range<3> blocks(grid.z, grid.y, grid.x), threads(block.z, block.y, block.x);
  submit(on, [&](sycl::handler& handler) {
    kernel.submit(handler, {blocks * threads, threads}, shared_bytes, arguments...);
  });
}

}  // namespace strata::detail::gpu
