#pragma once

#include "strata/options.hpp"
#include "strata/os/pages.hpp"
#include "strata/storage/concept.hpp"

namespace strata::storage {

/// Reads every expert into RAM at the start, packed, and pinned as far as the system allows.
class resident {
 public:
  static constexpr storage_kind kind = storage_kind::resident;

  explicit resident(const detail::storage_context& context);

  static void submit(std::span<const expert_id> /*batch*/, detail::read_purpose /*why*/) {}
  static bool ready(expert_id /*id*/) { return true; }
  detail::expert_lease take(expert_id id, detail::read_purpose why) const;

 private:
  struct loaded_bank {
    detail::page_buffer pages;
    std::shared_ptr<std::byte> pinned;  ///< Goes before the pages do.
  };

  const detail::expert_catalogue& catalogue_;
  std::vector<loaded_bank> banks_;
};

}  // namespace strata::storage
