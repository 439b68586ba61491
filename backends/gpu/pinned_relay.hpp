#pragma once

#include "gpu/work_queue.hpp"

namespace strata::detail::cpu {
class backend;
}

namespace strata::detail::gpu {

/// Copies between pageable RAM and the device through a pinned double buffer: the host's threads fill or
/// empty one half while the other is copied over PCIe. The driver is never given pageable memory, because
/// Radeons on Windows have been seen to copy it wrongly once other memory is pinned.
class pinned_relay {
 public:
  pinned_relay(work_queue& transfer, cpu::backend& host);

  /// Both block until the copy is done.
  void upload(std::byte* to, const std::byte* from, std::size_t bytes);
  void download(std::byte* to, const std::byte* from, std::size_t bytes);

 private:
  std::byte* half_for(std::size_t offset) const;

  work_queue& transfer_;
  cpu::backend& host_;
  memory buffer_;
};

}  // namespace strata::detail::gpu
