#include "blob_usage.hpp"

namespace strata::detail {
namespace {

template <class Visit>
void for_each_blob(const kv_snapshot& snapshot, Visit visit) {
  for (const blob& page : snapshot.pages)
    if (page) visit(*page);
  for (const auto& [place, point] : snapshot.checkpoints)
    if (point.state) visit(*point.state);
}

}  // namespace

std::uint64_t bytes_of(const kv_snapshot& snapshot) {
  std::uint64_t bytes = 0;
  for_each_blob(snapshot, [&](const page_buffer& part) { bytes += part.size(); });
  return bytes;
}

std::uint64_t blob_usage::bytes_beyond(const kv_snapshot& in_use) const {
  std::uint64_t shared = 0;
  for_each_blob(in_use,
                [&](const page_buffer& part) { shared += holders_.contains(&part) ? part.size() : 0; });
  return bytes_ - shared;
}

void blob_usage::count_holders(const kv_snapshot& snapshot, int change) {
  for_each_blob(snapshot, [&](const page_buffer& part) {
    int& holders = holders_[&part];
    if (holders == 0) bytes_ += part.size();
    holders += change;
    if (holders > 0) return;
    bytes_ -= part.size();
    holders_.erase(&part);
  });
}

}  // namespace strata::detail
