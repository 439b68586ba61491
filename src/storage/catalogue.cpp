#include "strata/storage/catalogue.hpp"

#include <algorithm>

namespace strata::detail {

std::size_t largest_expert(const expert_catalogue& catalogue) {
  std::size_t bytes = 0;
  for (const expert_bank& bank : catalogue) bytes = std::max(bytes, bank.shape.packed_bytes());
  return bytes;
}

std::uint64_t total_bytes(const expert_catalogue& catalogue) {
  std::uint64_t bytes = 0;
  for (const expert_bank& bank : catalogue) bytes += bank.packed_bytes();
  return bytes;
}

std::vector<const file*> files_of(const expert_catalogue& catalogue) {
  std::vector<const file*> files;
  for (const expert_bank& bank : catalogue)
    for (const expert_part& part : bank.parts)
      if (std::ranges::find(files, part.source) == files.end()) files.push_back(part.source);
  return files;
}

}  // namespace strata::detail
