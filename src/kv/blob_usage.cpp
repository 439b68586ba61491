#include "blob_tally.hpp"

namespace strata::detail {
namespace {

template <class Visit>
void for_each_blob(const kv_snapshot& whole, Visit visit) {
  for (const blob& page : whole.pages)
    if (page) visit(*page);
  for (const auto& [place, point] : whole.checkpoints)
    if (point.state) visit(*point.state);
}

}  // namespace

std::uint64_t bytes_of(const kv_snapshot& whole) {
  std::uint64_t bytes = 0;
  for_each_blob(whole, [&](const page_buffer& part) { bytes += part.size(); });
  return bytes;
}

void blob_tally::count_holders(const kv_snapshot& whole, int change) {
  for_each_blob(whole, [&](const page_buffer& part) {
    int& holders = holders_[&part];
    if (holders == 0) bytes_ += part.size();
    holders += change;
    if (holders > 0) return;
    bytes_ -= part.size();
    holders_.erase(&part);
  });
}

}  // namespace strata::detail
