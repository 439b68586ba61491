#include "strata/storage/resident.hpp"

#include "strata/os/file.hpp"

namespace strata::storage {

static_assert(detail::storage_policy<resident>);

resident::resident(const detail::storage_context& context) : catalogue_(context.catalogue) {
  std::uint64_t total = 0;
  for (const detail::expert_bank& bank : catalogue_) total += bank.packed_bytes();
  std::uint64_t done = 0;
  for (const detail::expert_bank& bank : catalogue_) {
    loaded_bank& loaded = banks_.emplace_back(loaded_bank{detail::page_buffer(bank.packed_bytes()), nullptr});
    context.for_each(bank.shape.count, [&](int expert) {
      std::byte* packed = loaded.pages.data() + bank.shape.packed_bytes() * expert;
      for (const detail::expert_part& part : bank.parts)
        part.source->read_at(part.offset_of(expert), {packed + part.packed_offset, part.bytes});
    });
    loaded.pinned = context.pin(loaded.pages.data(), loaded.pages.size());
    if (context.progress) context.progress("Loading experts", done += bank.packed_bytes(), total);
  }
}

detail::expert_lease resident::take(expert_id id, detail::read_purpose /*why*/) const {
  const detail::expert_bank& bank = catalogue_[id.layer];
  const loaded_bank& loaded = banks_[id.layer];
  const std::size_t offset = bank.shape.packed_bytes() * id.index;
  detail::expert_lease lease;
  for (std::size_t i = 0; i < lease.parts.size(); ++i)
    lease.parts[i] = loaded.pages.data() + offset + bank.parts[i].packed_offset;
  if (loaded.pinned) lease.packed = loaded.pinned.get() + offset;
  return lease;
}

}  // namespace strata::storage
