#include "strata/storage/expert_reader.hpp"

#include "strata/core/fail.hpp"
#include "strata/os/file.hpp"

namespace strata {

expert_reader::expert_reader(const storage_context& context) : catalogue_(context.catalogue) {
  for (const detail::file* source : detail::files_of(catalogue_)) stamps_[source] = detail::stamp_of(*source);
}

expert_lease expert_reader::read(expert_id id, std::span<std::byte> room) const {
  if (room.size() < bytes_of(id))
    detail::fail<usage_error>("an expert does not fit in {} bytes; give it {}", room.size(), bytes_of(id));
  expert_lease lease;
  for (std::size_t index = 0; index < lease.parts.size(); ++index) {
    const detail::expert_part& part = catalogue_[id.layer].parts[index];
    const std::span<std::byte> place = room.subspan(part.packed_offset, part.bytes);
    part.source->read_at(part.offset_of(id.index), place);
    if (detail::stamp_of(*part.source) != stamps_.at(part.source))
      detail::fail("{} has changed while in use; load the model again", part.source->path().string());
    lease.parts[index] = place.data();
  }
  return lease;
}

}  // namespace strata
