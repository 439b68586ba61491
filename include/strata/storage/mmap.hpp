#pragma once

#include "strata/options.hpp"
#include "strata/storage/concept.hpp"

namespace strata::storage {

/// Storage policy that memory-maps the model's files, and lets the OS page cache decide which experts stay in
/// RAM. It starts immediately, but its pages are not pinned, so a GPU cannot read them directly. If the RAM
/// budget cannot hold every expert, then once three quarters of it have been read, prefill reads further
/// experts with direct I/O, so that it evicts nothing from the page cache.
class mmap {
 public:
  static constexpr storage_kind kind = storage_kind::mmap;

  explicit mmap(const storage_context& context);
  mmap(const mmap&) = delete;
  mmap& operator=(const mmap&) = delete;
  ~mmap();

  void submit(std::span<const expert_id> batch, read_purpose why);
  bool ready(expert_id id);
  expert_lease take(expert_id id, read_purpose why) const;

  void anticipate(std::span<const expert_id> predictions, read_purpose why);
  bool is_pinned(expert_id id) const;
  bool poll();
  void verify() const;
  std::uint64_t count_drive_bytes();

 private:
  struct state;
  std::unique_ptr<state> state_;
};

}  // namespace strata::storage
