#include "strata/storage/sample_experts.hpp"

#include <chrono>
#include <cstring>
#include <random>

#include "strata/os/staged_file.hpp"

namespace strata::detail {

sample_experts::sample_experts(const std::filesystem::path& folder) : contents_(2) {
  files_.reserve(contents_.size());
  std::mt19937 random(1);
  // Appends padding and then `bytes` random bytes to a file's contents, and returns the offset of the latter.
  const auto grow = [&](int index, std::size_t bytes) {
    std::vector<std::byte>& content = contents_[index];
    const std::size_t start = content.size() + 96;
    while (content.size() < start + bytes) content.push_back(static_cast<std::byte>(random()));
    return start;
  };
  std::vector<std::array<int, 3>> homes;
  for (int layer = 0; layer < layers; ++layer) {
    const weight_format format = layer == 1 ? weight_format::q4_0 : weight_format::q8_0;
    const expert_shape shape{96, 32 * (layer + 1), count, 2, format, format, weight_format::q4_0};
    const std::size_t inward = bytes_of(format, shape.weights());
    const std::size_t outward = bytes_of(shape.down, shape.weights());
    const int home = layer % 2;
    const std::size_t first = grow(home, 2 * inward * count);
    const std::size_t stride = layer == 0 ? 2 * inward : inward;
    catalogue_.push_back(
        {shape,
         {{{nullptr, first, stride, inward, 0},
           {nullptr, first + inward * (layer == 0 ? 1 : count), stride, inward, shape.up_offset()},
           {nullptr, grow(0, outward * count), outward, outward, shape.down_offset()}}}});
    homes.push_back({home, home, 0});
  }
  for (const std::vector<std::byte>& content : contents_) {
    const std::filesystem::path path = folder / ("sample-" + std::to_string(files_.size()) + ".bin");
    staged_file out(path, staged_file::mode::fresh);
    out.append(content);
    out.commit();
    // Backdate the file, so that even a write within the same clock tick changes its modification time.
    std::filesystem::last_write_time(path, std::filesystem::last_write_time(path) - std::chrono::hours(1));
    files_.emplace_back(path);
  }
  for (int layer = 0; layer < layers; ++layer)
    for (std::size_t i = 0; i < homes[layer].size(); ++i)
      catalogue_[layer].parts[i].source = &files_[homes[layer][i]];
}

storage_context sample_experts::context(std::uint64_t budget) const {
  return {.catalogue = catalogue_,
          .pin = [](std::byte* pages,
                    std::size_t) { return std::shared_ptr<std::byte>(pages, [](std::byte*) {}); },
          .for_each =
              [](int tasks, const std::function<void(int)>& task) {
                for (int i = 0; i < tasks; ++i) task(i);
              },
          .progress = {},
          .budget = budget,
          .transit_slots = 8};
}

bool sample_experts::matches(expert_id id, const expert_lease& lease) const {
  for (std::size_t i = 0; i < lease.parts.size(); ++i) {
    const expert_part& part = catalogue_[id.layer].parts[i];
    const std::byte* written = contents_[part.source - files_.data()].data() + part.offset_of(id.index);
    if (!lease.parts[i] || std::memcmp(lease.parts[i], written, part.bytes) != 0) return false;
    if (lease.packed && std::memcmp(lease.packed + part.packed_offset, written, part.bytes) != 0)
      return false;
  }
  return true;
}

}  // namespace strata::detail
