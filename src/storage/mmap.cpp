#include "strata/storage/mmap.hpp"

namespace strata::storage {

static_assert(detail::storage_policy<mmap>);

mmap::mmap(const detail::storage_context& context) : catalogue_(context.catalogue) {
  for (const detail::expert_bank& bank : catalogue_)
    for (const detail::expert_part& part : bank.parts) mappings_.try_emplace(part.source, *part.source);
}

void mmap::submit(std::span<const expert_id> batch, detail::read_purpose /*why*/) const {
  for (const expert_id id : batch)
    for (const detail::expert_part& part : catalogue_[id.layer].parts)
      mappings_.at(part.source).will_need(part.offset_of(id.index), part.bytes);
}

detail::expert_lease mmap::take(expert_id id, detail::read_purpose /*why*/) const {
  detail::expert_lease lease;
  for (std::size_t i = 0; i < lease.parts.size(); ++i) {
    const detail::expert_part& part = catalogue_[id.layer].parts[i];
    lease.parts[i] = mappings_.at(part.source).bytes().data() + part.offset_of(id.index);
  }
  return lease;
}

}  // namespace strata::storage
