#include "pool/replicas.hpp"

#include <bit>

#include "strata/core/fail.hpp"

namespace strata::detail::serve {
namespace {

constexpr std::size_t most_entries = 4096;

/// The hash of each prefix of the prompt, indexed by its length. A collision only sends a job to the wrong
/// replica, which costs a prefill.
std::vector<std::uint64_t> hashes_of(const job& work) {
  constexpr std::uint64_t odd_multiplier = 0x9E3779B97F4A7C15;
  std::vector<std::uint64_t> hashes{std::hash<std::string>()(work.owner.key + " " + work.owner.salt)};
  auto next_image = work.request.images.begin();
  for (const token_id token : work.request.prompt) {
    std::uint64_t sum = hashes.back() + token;
    // All pictures have the same tokens, so the first of each stands for its content too.
    if (next_image != work.request.images.end() && next_image->position == std::ssize(hashes) - 1)
      sum += (next_image++)->picture->hash()[0];
    hashes.push_back(std::rotl(sum, 23) * odd_multiplier);
  }
  return hashes;
}

template <class Item>
std::vector<Item> part_of(std::span<const Item> items, std::size_t part, std::size_t parts) {
  return {items.begin() + items.size() * part / parts, items.begin() + items.size() * (part + 1) / parts};
}

}  // namespace

std::vector<engine_options> options_per_replica(const engine_options& whole, int replicas,
                                                std::span<const int> cores) {
  if (whole.cards.size() % replicas != 0)
    fail<usage_error>("{} replicas cannot share {} GPUs evenly; name as many for each in {}", replicas,
                      whole.cards.size(), option_name("cards"));
  std::vector<engine_options> shares(replicas, whole);
  const int stages = static_cast<int>(whole.layer_split.size()) + 1;
  for (int replica = 0; replica < replicas; ++replica) {
    engine_options& share = shares[replica];
    share.cards = part_of<card_choice>(whole.cards, replica, replicas);
    if (whole.cards.empty() && replicas > 1)
      for (int stage = 0; stage < stages; ++stage) share.cards.push_back({.index = replica * stages + stage});
    if (!cores.empty()) {
      share.cores = part_of(cores, replica, replicas);
      if (share.cores.empty()) share.cores = {cores[replica % cores.size()]};
    }
  }
  return shares;
}

std::optional<int> replica_affinity::find(const job& work) const {
  const std::vector<std::uint64_t> hashes = hashes_of(work);
  const entry* best = nullptr;
  for (const entry& known : entries_)
    if (known.length < hashes.size() && known.hash == hashes[known.length] &&
        (best == nullptr || known.length >= best->length))
      best = &known;
  return best == nullptr ? std::nullopt : std::optional(best->replica);
}

void replica_affinity::remember(const job& work, int replica) {
  const generation_request& request = work.request;
  // Remember the prompt up to the end of its last message: the next turn repeats every message, but perhaps
  // not the tokens that open the reply. No shorter prefix is remembered, so that a common system prompt does
  // not draw all conversations to one replica.
  const std::size_t length = request.boundaries.empty() ? request.prompt.size() : request.boundaries.back();
  if (entries_.size() == most_entries) entries_.pop_front();
  entries_.push_back({length, hashes_of(work).at(length), replica});
}

}  // namespace strata::detail::serve
