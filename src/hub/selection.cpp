#include "strata/hub/selection.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <tuple>

#include "strata/core/fail.hpp"
#include "strata/core/wording.hpp"

namespace strata::detail {
namespace {

constexpr auto npos = std::string_view::npos;
constexpr std::string_view digits = "0123456789";

std::string_view file_name_of(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string_view folder_of(std::string_view path) {
  return path.substr(0, path.rfind('/') == npos ? 0 : path.rfind('/'));
}

bool starts_like_quant(std::string_view text) {
  if (text.starts_with("ud-")) text.remove_prefix(3);
  const std::size_t number = text.find_first_of(digits);
  if (number == npos) return false;
  constexpr std::array<std::string_view, 8> kinds{"q", "iq", "tq", "f", "bf", "fp", "mxfp", "nvfp"};
  return std::ranges::find(kinds, text.substr(0, number)) != kinds.end();
}

/// The quantisation that a path names: the last word of the file name that looks like one, or else the
/// folder's name, or else the whole file name.
std::string quant_of(std::string_view path) {
  const shard_name shard(file_name_of(path));
  const std::string stem = shard.extension.empty() ? shard.stem.substr(0, shard.stem.rfind('.')) : shard.stem;
  const std::string lower = lower_case(stem);
  std::string quant = folder_of(path).empty() ? stem : std::string(folder_of(path));
  for (std::size_t start = 0; start < stem.size(); ++start) {
    const bool starts_word = start == 0 || std::string_view("-._").find(stem[start - 1]) != npos;
    if (!starts_word || !starts_like_quant(std::string_view(lower).substr(start))) continue;
    const std::size_t end =
        std::min(stem.find_first_of("-.", stem.find_first_of(digits, start)), stem.size());
    quant = stem.substr(start, end - start);
    start = end;
  }
  return quant;
}

/// The sort key for choosing a default quantisation. Lower is better.
auto rank_of(const gguf_offer& offer) {
  constexpr std::array<std::string_view, 5> favourites{"q4_k_m", "ud-q4_k_xl", "q4_k_s", "iq4_xs", "q4_0"};
  const std::string quant = lower_case(offer.quant);
  const long bits =
      starts_like_quant(quant) ? std::strtol(&quant[quant.find_first_of(digits)], nullptr, 10) : 99;
  return std::tuple(std::ranges::find(favourites, quant) - favourites.begin(), std::abs(bits - 4), -bits);
}

bool is_named(const gguf_offer& offer, const std::string& wanted) {
  const std::string path = lower_case(offer.paths.front());
  return wanted == lower_case(offer.quant) || wanted == path || wanted == file_name_of(path) ||
         wanted == folder_of(path);
}

bool has_words(const gguf_offer& offer, const std::string& wanted) {
  const auto as_words = [](std::string text) {
    std::ranges::replace_if(text, [](char c) { return c == '.' || c == '/'; }, '-');
    return fmt::format("-{}-", text);
  };
  return as_words(lower_case(offer.paths.front())).find(as_words(wanted)) != npos;
}

template <class Name>
std::string list_of(std::span<const gguf_offer> offers, Name name) {
  constexpr std::size_t longest = 1000;
  std::string list;
  for (const gguf_offer& offer : offers) {
    if (list.size() > longest) return list + " and more";
    list.append(list.empty() ? "" : ", ").append(name(offer));
  }
  return list;
}

}  // namespace

bool gguf_offer::complete() const { return std::ssize(paths) == shard_name(paths.front()).count; }

std::vector<gguf_offer> offers_among(std::span<const std::string> paths, gguf_role role) {
  std::map<std::string, std::map<int, std::string>> shards_by_model;
  for (const std::string& path : paths) {
    const shard_name name(path);
    const bool set_aside = role == gguf_role::model && lower_case(folder_of(path)) == "mtp";
    if (role_of(file_name_of(path)) == role && !set_aside)
      shards_by_model[name.sibling(1)][name.number] = path;
  }
  std::vector<gguf_offer> offers;
  for (const auto& [first, shards] : shards_by_model) {
    offers.push_back({.quant = quant_of(first)});
    for (const auto& [number, path] : shards) offers.back().paths.push_back(path);
  }
  std::ranges::stable_sort(offers, {}, rank_of);
  return offers;
}

std::vector<gguf_offer> offers_matching(std::span<const gguf_offer> offers, std::string_view wanted,
                                        matching how) {
  if (wanted.empty()) {
    const auto best = std::ranges::find_if(offers, &gguf_offer::complete);
    return best == offers.end() ? std::vector<gguf_offer>{} : std::vector{*best};
  }
  const std::string lower = lower_case(wanted);
  std::vector<gguf_offer> named;
  std::vector<gguf_offer> similar;
  for (const gguf_offer& offer : offers) {
    if (is_named(offer, lower)) named.push_back(offer);
    if (has_words(offer, lower)) similar.push_back(offer);
  }
  return named.empty() && how == matching::loose ? similar : named;
}

std::vector<gguf_offer> without_draft_models(std::vector<gguf_offer> offers, std::string_view wanted,
                                             const std::function<bool(const gguf_offer&)>& is_draft) {
  if (lower_case(wanted).ends_with(".gguf")) return offers;
  for (std::size_t before = 0; before != offers.size();) {
    before = offers.size();
    for (const gguf_offer& found : offers_matching(offers, wanted, matching::loose))
      if (is_draft(found))
        std::erase_if(offers, [&](const gguf_offer& offer) { return offer.paths == found.paths; });
  }
  return offers;
}

gguf_offer choose_offer(std::span<const gguf_offer> offers, std::string_view wanted, std::string_view place) {
  const std::vector<gguf_offer> found = offers_matching(offers, wanted, matching::loose);
  if (found.size() > 1)
    fail<usage_error>("{} has {} models that match {}; name one after the colon: {}", place, found.size(),
                      quote(wanted),
                      list_of(found, [](const gguf_offer& offer) { return offer.paths.front(); }));
  if (found.empty() && !wanted.empty())
    fail<usage_error>("{} has no quant {}; choose one of {}", place, quote(wanted),
                      list_of(offers, [](const gguf_offer& offer) { return offer.quant; }));
  const gguf_offer& chosen = found.empty() ? offers.front() : found.front();
  if (!chosen.complete())
    fail("{} has only {} of the {} shards of {}; choose another quant", place, chosen.paths.size(),
         shard_name(chosen.paths.front()).count, chosen.quant);
  return chosen;
}

}  // namespace strata::detail
