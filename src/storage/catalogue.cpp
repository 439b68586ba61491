#include "strata/storage/catalogue.hpp"

#include <algorithm>

namespace strata::detail {

std::size_t largest_expert(const expert_catalogue& catalogue) {
  std::size_t bytes = 0;
  for (const layer_experts& moe_layer : catalogue) bytes = std::max(bytes, moe_layer.shape.packed_bytes());
  return bytes;
}

std::uint64_t total_bytes(const expert_catalogue& catalogue) {
  std::uint64_t bytes = 0;
  for (const layer_experts& moe_layer : catalogue) bytes += moe_layer.packed_bytes();
  return bytes;
}

std::vector<const file*> files_of(const expert_catalogue& catalogue) {
  std::vector<const file*> files;
  for (const layer_experts& moe_layer : catalogue)
    for (const expert_part& part : moe_layer.parts)
      if (std::ranges::find(files, part.source) == files.end()) files.push_back(part.source);
  return files;
}

}  // namespace strata::detail
