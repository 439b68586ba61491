#include "strata/picture/cache.hpp"

#include <xxhash.h>

#include <algorithm>

#include "strata/core/fail.hpp"

namespace strata::detail {
namespace {

std::string name_of_picture(std::size_t index, std::size_t count) {
  return count == 1 ? "the picture" : fmt::format("picture {} of {}", index + 1, count);
}

}  // namespace

int count_picture_tokens(std::span<const std::string_view> files, const picture_budget& budget) {
  if (files.size() > most_pictures)
    fail<usage_error>("the conversation has {} pictures, over the limit of {}; leave out the oldest",
                      files.size(), most_pictures);
  picture_measure all;
  for (std::size_t at = 0; at < files.size(); ++at) {
    const picture_measure next = measure_picture(files[at], budget, name_of_picture(at, files.size()));
    all.pixels += next.pixels;
    all.tokens += next.tokens;
  }
  if (all.pixels > most_prompt_pixels)
    fail<usage_error>(
        "the conversation's pictures have {} million pixels, over the limit of {} million; scale them down",
        all.pixels / 1'000'000, most_prompt_pixels / 1'000'000);
  return all.tokens;
}

std::vector<std::shared_ptr<const image>> decoded_picture_cache::read(
    std::span<const std::string_view> files, const std::string& scope,
    const std::vector<std::uint64_t>& labels) {
  count_picture_tokens(files, budget_);
  // Everything is looked up before anything is added. Otherwise a conversation that is a little larger than
  // the cache would evict each of its pictures just before needing it.
  std::vector<key> names;
  std::vector<std::shared_ptr<const image>> pictures;
  for (const std::string_view file : files) {
    const XXH128_hash_t hash = XXH3_128bits(file.data(), file.size());
    pictures.push_back(find(names.emplace_back(scope, std::array{hash.low64, hash.high64}), labels));
  }
  for (std::size_t at = 0; at < files.size(); ++at) {
    if (!pictures[at]) pictures[at] = find(names[at], labels);  // A prompt may have the same picture twice.
    if (pictures[at]) continue;
    pictures[at] =
        std::make_shared<image>(read_picture(files[at], budget_, name_of_picture(at, files.size())));
    insert({names[at], pictures[at], labels});
  }
  return pictures;
}

std::shared_ptr<const image> decoded_picture_cache::find_if(const picture_test& is_wanted,
                                                            const std::string& scope,
                                                            const std::vector<std::uint64_t>& labels) {
  const std::lock_guard lock(mutex_);
  for (auto next = places_.lower_bound({scope, {}}); next != places_.end() && next->first.first == scope;
       ++next)
    if (is_wanted(*next->second->picture)) return use(next->second, labels);
  return nullptr;
}

void decoded_picture_cache::erase_labelled(std::uint64_t label) {
  const std::lock_guard lock(mutex_);
  for (auto next = entries_.begin(); next != entries_.end();)
    next = std::ranges::count(next->labels, label) > 0 ? erase(next) : std::next(next);
}

std::shared_ptr<const image> decoded_picture_cache::find(const key& name,
                                                         const std::vector<std::uint64_t>& labels) {
  const std::lock_guard lock(mutex_);
  const auto found = places_.find(name);
  return found == places_.end() ? nullptr : use(found->second, labels);
}

std::shared_ptr<const image> decoded_picture_cache::use(std::list<entry>::iterator place,
                                                        const std::vector<std::uint64_t>& labels) {
  entries_.splice(entries_.end(), entries_, place);
  place->labels = labels;
  return place->picture;
}

void decoded_picture_cache::insert(entry added) {
  const std::lock_guard lock(mutex_);
  if (places_.contains(added.name)) return;
  const auto place = entries_.insert(entries_.end(), std::move(added));
  places_.emplace(place->name, place);
  bytes_ += place->picture->rgb().size();
  while (bytes_ > most_bytes_) erase(entries_.begin());
}

std::list<decoded_picture_cache::entry>::iterator decoded_picture_cache::erase(
    std::list<entry>::iterator place) {
  bytes_ -= place->picture->rgb().size();
  places_.erase(place->name);
  return entries_.erase(place);
}

}  // namespace strata::detail
