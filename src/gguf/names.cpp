#include "strata/gguf/names.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "strata/core/wording.hpp"

namespace strata::detail {
namespace {

constexpr std::string_view shard_suffix = "-#####-of-#####.gguf";

bool is_shard_suffix(std::string_view text) {
  return std::ranges::equal(lower_case(text), shard_suffix, [](char c, char pattern) {
    return pattern == '#' ? c >= '0' && c <= '9' : c == pattern;
  });
}

}  // namespace

shard_name::shard_name(std::string_view name) : stem(name) {
  if (name.size() < shard_suffix.size()) return;
  const std::string suffix(name.substr(name.size() - shard_suffix.size()));
  if (!is_shard_suffix(suffix)) return;
  stem.resize(name.size() - suffix.size());
  number = std::stoi(suffix.substr(shard_suffix.find('#')));
  count = std::stoi(suffix.substr(shard_suffix.find("f-") + 2));
  extension = suffix.substr(shard_suffix.find('.'));
}

std::string shard_name::sibling(int other) const {
  return extension.empty() ? stem : fmt::format("{}-{:05}-of-{:05}{}", stem, other, count, extension);
}

gguf_role role_of(std::string_view file_name) {
  const std::string name = lower_case(file_name);
  if (!name.ends_with(".gguf") || name.starts_with('.')) return gguf_role::none;
  if (name.starts_with("mtp-")) return gguf_role::draft_layer;
  // These are draft models for methods of speculative decoding that Strata does not have.
  for (const char* method : {"dflash-", "eagle3-", "dspark-"})
    if (name.starts_with(method)) return gguf_role::none;
  if (name.find("mmproj") != std::string::npos) return gguf_role::projector;
  if (name.starts_with("imatrix") || name.ends_with("imatrix.gguf")) {
    // "model-Q4_K_M-imatrix.gguf" is a model that was quantised with an importance matrix, whereas
    // "model-imatrix.gguf" is the importance matrix itself.
    for (const char* quant : {"q1_", "q2_", "q3_", "q4_", "q5_", "q6_", "q8_"})
      if (name.find(quant) != std::string::npos) return gguf_role::model;
    return gguf_role::none;
  }
  return gguf_role::model;
}

bool is_plain_file_name(std::string_view name) {
  constexpr std::size_t longest = 255;
  const auto forbidden = [](unsigned char c) {
    return c < ' ' || c == 0x7F || c == '/' || c == '\\' || c == ':';
  };
  return name.find_first_not_of(". ") != std::string_view::npos && name.size() <= longest &&
         std::ranges::none_of(name, forbidden);
}

}  // namespace strata::detail
