// A verdict file, which records whether a pack of experts matched a model, is text. Each line identifies a
// model and a pack, followed by "same" or "different". Writers only append whole lines.
#include "pack_verdicts.hpp"

#include <fmt/core.h>
#include <xxhash.h>

#include "strata/os/file.hpp"
#include "strata/os/file_stamp.hpp"
#include "strata/os/process.hpp"

namespace strata::detail {

source_mark mark_of(std::span<const layer_experts> experts) {
  std::string facts;
  for (const layer_experts& moe_layer : experts)
    for (const expert_part& part : moe_layer.parts)
      facts += fmt::format("{} {} {} {}\n", identity_of(*part.source), part.first, part.stride, part.bytes);
  const XXH128_hash_t hash = XXH3_128bits(facts.data(), facts.size());
  return {hash.low64, hash.high64};
}

pack_verdict::pack_verdict(const file& pack, const source_mark& source)
    : subject_(fmt::format("{:016x}{:016x} {}", source[0], source[1], identity_of(pack))) {
  places_.push_back(std::filesystem::absolute(pack.path()) += ".verified");
  if (const std::filesystem::path cache = user_cache_folder(); !cache.empty())
    places_.push_back(cache / "strata" / "packs.verified");
  std::erase_if(places_, [](const std::filesystem::path& place) {
    std::error_code ignored;
    return std::filesystem::exists(place, ignored) && !std::filesystem::is_regular_file(place, ignored);
  });
}

std::string pack_verdict::line_for(bool same) const { return subject_ + (same ? " same" : " different"); }

std::optional<bool> pack_verdict::recall() const {
  for (const std::filesystem::path& place : places_) {
    std::ifstream lines(place);
    for (std::string line; std::getline(lines, line);)
      for (const bool same : {true, false})
        if (line.ends_with(line_for(same))) return same;  // A line truncated by a crash may precede it.
  }
  return std::nullopt;
}

bool pack_verdict::prepare_to_record() {
  for (const std::filesystem::path& place : places_) {
    std::error_code ignored;
    std::filesystem::create_directories(place.parent_path(), ignored);
    out_.open(place, std::ios::app);
    if (out_.is_open()) return true;
  }
  return false;
}

void pack_verdict::record(bool same) { out_ << line_for(same) + '\n' << std::flush; }

}  // namespace strata::detail
