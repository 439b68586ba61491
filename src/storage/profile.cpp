// File format: a header, then each layer's token count and expert frequencies as little-endian floats.
#include "strata/storage/profile.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "strata/core/fail.hpp"
#include "strata/os/file.hpp"
#include "strata/os/staged_file.hpp"

namespace strata::detail {
namespace {

struct profile_header {
  std::array<char, 12> magic{'S', 'T', 'R', 'A', 'T', 'A', '-', 'H', 'E', 'A', 'T', '\n'};
  std::uint32_t version = 1;
  std::uint32_t layers = 0;
  std::uint32_t experts = 0;
};

constexpr std::uint32_t most_layers = 4096;

}  // namespace

std::vector<int> worthiest(std::span<const float> worth, int count) {
  std::vector<int> experts(worth.size());
  std::iota(experts.begin(), experts.end(), 0);
  std::ranges::stable_sort(experts, std::greater{}, [&](int expert) { return worth[expert]; });
  experts.resize(count);
  std::ranges::sort(experts);
  return experts;
}

expert_profile read_profile(const std::filesystem::path& path, int experts) {
  if (std::error_code unreachable; !std::filesystem::exists(path, unreachable)) return {};
  const file source(path);
  const profile_header expected;
  profile_header header;  // If the file is too short, the unread fields keep their expected values.
  source.read_at(0, std::as_writable_bytes(std::span(&header, 1))
                        .first(std::min<std::uint64_t>(sizeof header, source.size())));
  if (header.magic != expected.magic)
    fail("{} is not a profile of experts; give {} another file, or none", path.string(),
         option_name("expert_profile"));
  if (header.version != expected.version)
    fail("{} is a profile of version {}, not {}; update Strata, or give {} another file", path.string(),
         header.version, expected.version, option_name("expert_profile"));

  const std::size_t row = experts + 1;
  if (header.experts != static_cast<std::uint32_t>(experts) || header.layers > most_layers ||
      source.size() != sizeof header + sizeof(float) * row * header.layers)
    return {};
  std::vector<float> values(row * header.layers);
  source.read_at(sizeof header, std::as_writable_bytes(std::span(values)));
  expert_profile profile;
  for (auto rest = std::span(values); !rest.empty(); rest = rest.subspan(row)) {
    const auto frequency = rest.subspan(1, experts);
    const auto is_frequency = [](float value) { return value >= 0 && value <= 2; };
    if (!(rest[0] >= 0 && std::isfinite(rest[0])) || !std::ranges::all_of(frequency, is_frequency)) return {};
    profile.push_back({rest[0], {frequency.begin(), frequency.end()}});
  }
  return profile;
}

void write_profile(const std::filesystem::path& path, const expert_profile& profile) {
  const profile_header header{
      .layers = static_cast<std::uint32_t>(profile.size()),
      .experts = static_cast<std::uint32_t>(profile.empty() ? 0 : profile[0].frequency.size())};
  if (path.has_parent_path()) create_folder(path.parent_path());
  const file_lock turn(std::filesystem::path(path) += ".lock", std::try_to_lock);
  if (!turn.held()) return;  // Another engine is saving its profile. Do not wait, as it may be suspended.
  staged_file out(path, staged_file::mode::fresh);
  out.append(std::as_bytes(std::span(&header, 1)));
  for (const layer_profile& layer : profile) {
    out.append(std::as_bytes(std::span(&layer.tokens, 1)));
    out.append(std::as_bytes(std::span(layer.frequency)));
  }
  out.commit();
}

}  // namespace strata::detail
