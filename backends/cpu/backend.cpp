#include "cpu/backend.hpp"

#include <algorithm>
#include <cstring>

#include "strata/core/sizes.hpp"
#include "strata/os/pages.hpp"

namespace strata::detail::cpu {

namespace {

std::shared_ptr<thread_pool> threads_for(const backend_options& options) {
  std::shared_ptr<void> own;
  std::shared_ptr<void>& threads = options.shared_threads ? *options.shared_threads : own;
  if (!threads) threads = std::make_shared<thread_pool>(options.threads, options.cores);
  return std::static_pointer_cast<thread_pool>(threads);
}

}  // namespace

static_assert(detail::backend<backend>);

backend::backend(const backend_options& options)
    : threads_(threads_for(options)), pool_(*threads_), matmuls_(pool_, options.isa) {}

device_info backend::info() const {
  return {.name = "CPU", .is_host = true, .threads = static_cast<int>(pool_.size()), .isa = matmuls_.isa()};
}

memory backend::allocate(std::size_t bytes) {
  auto pages = std::make_shared<page_buffer>(bytes + device_alignment);
  return {pages, pages->data()};
}

std::size_t backend::workspace_bytes(const model_shape& shape, pass kind, int rows, int /*context*/) {
  const int mix = shape.streams.count > 1 ? 2 * shape.streams.total() + shape.streams.rank : 0;
  const int queries = shape.attention.heads *
                      std::max(shape.attention.head_size, shape.sliding_attention.head_size) *
                      attention_copies(kind);
  return aligned(sizeof(float) * rows * std::max({mix, shape.delta.channels(), queries})) +
         attention_op::staged_ring_bytes(shape.sliding_attention, kind, rows);
}

/// Copies on all threads. Untouched RAM costs more in page faults than in copying, so in a long copy each
/// task takes a whole huge page.
void backend::upload(void* to, const void* from, std::size_t bytes) {
  const std::size_t piece = bytes > 4 * page_buffer::huge_page_size ? page_buffer::huge_page_size : 128 * kib;
  pool_.for_each(static_cast<int>(ceil_div(bytes, piece)), [&](int index) {
    const std::size_t at = index * piece;
    std::memcpy(static_cast<std::byte*>(to) + at, static_cast<const std::byte*>(from) + at,
                std::min(piece, bytes - at));
  });
}

void backend::copy(queue /*in*/, void* to, const void* from, std::size_t bytes) {
  std::memcpy(to, from, bytes);
}

void backend::clear(void* to, std::size_t bytes) { std::memset(to, 0, bytes); }

}  // namespace strata::detail::cpu
