#include "gpu/pinned_relay.hpp"

#include "cpu/backend.hpp"
#include "strata/core/sizes.hpp"

namespace strata::detail::gpu {
namespace {

constexpr std::size_t half_bytes = 12 * mib;

}  // namespace

pinned_relay::pinned_relay(work_queue& transfer, cpu::backend& host)
    : transfer_(transfer), host_(host), buffer_(vendor::allocate_pinned(2 * half_bytes)) {}

std::byte* pinned_relay::half_for(std::size_t offset) const {
  return buffer_.get() + offset % (2 * half_bytes);
}

void pinned_relay::upload(std::byte* to, const std::byte* from, std::size_t bytes) {
  std::uint64_t copied = 0;
  for (std::size_t at = 0; at < bytes; at += half_bytes) {
    const std::size_t part = std::min(half_bytes, bytes - at);
    host_.upload(half_for(at), from + at, part);
    transfer_.wait(copied);
    vendor::copy(transfer_.on(), to + at, half_for(at), part);
    copied = transfer_.mark();
  }
  transfer_.wait(copied);
}

void pinned_relay::download(std::byte* to, const std::byte* from, std::size_t bytes) {
  const auto start = [&](std::size_t at) {
    vendor::copy(transfer_.on(), half_for(at), from + at, std::min(half_bytes, bytes - at));
    return transfer_.mark();
  };
  std::uint64_t copied = bytes > 0 ? start(0) : 0;
  for (std::size_t at = 0; at < bytes; at += half_bytes) {
    transfer_.wait(copied);
    if (at + half_bytes < bytes) copied = start(at + half_bytes);
    host_.download(to + at, half_for(at), std::min(half_bytes, bytes - at));
  }
}

}  // namespace strata::detail::gpu
