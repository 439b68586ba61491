#pragma once

// How kernels declare shared memory and are named in a launch, for compilers that have CUDA's `__shared__`
// and `__global__`. SYCL has neither, and defines the same names in its own way.

#include <type_traits>

/// Declares the variable `name`, of the type that follows, in the block's shared memory. It is not
/// initialised. A lambda that uses it must capture by reference.
#define STRATA_SHARED(name, ...) __shared__ std::type_identity_t<__VA_ARGS__> name

namespace strata::detail::gpu {

/// What `launch` takes. Kernels with the same parameters have the same type, so the host can choose one.
template <class... Parameters>
struct kernel_entry {
  void (*function)(Parameters...);
};

template <class... Parameters>
kernel_entry(void (*)(Parameters...)) -> kernel_entry<Parameters...>;

/// The entry of a `__global__` function.
template <auto Kernel>
inline constexpr kernel_entry entry_point{Kernel};

}  // namespace strata::detail::gpu
