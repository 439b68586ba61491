#pragma once

#include <map>

#include "strata/options.hpp"
#include "strata/os/mapping.hpp"
#include "strata/storage/concept.hpp"

namespace strata::storage {

/// Maps the model's files, and leaves it to the system which experts stay in RAM. It starts at once and
/// takes no memory of its own, but a GPU cannot read its bytes directly.
class mmap {
 public:
  static constexpr storage_kind kind = storage_kind::mmap;

  explicit mmap(const detail::storage_context& context);

  void submit(std::span<const expert_id> batch, detail::read_purpose why) const;
  static bool ready(expert_id /*id*/) { return true; }
  detail::expert_lease take(expert_id id, detail::read_purpose why) const;

 private:
  const detail::expert_catalogue& catalogue_;
  std::map<const detail::file*, detail::mapping> mappings_;
};

}  // namespace strata::storage
