#include "strata/kv/prefix_cache.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "ram_snapshots.hpp"
#include "strata/core/option_name.hpp"
#include "strata/core/sizes.hpp"
#include "write_queue.hpp"

namespace strata::detail {
namespace {

/// Limits the number of snapshots in RAM, because every lookup compares the prompt with each of them.
constexpr int most_in_ram = 1024;
/// A file is read only if it beats the best match in RAM by at least 1/32 of the tokens to be read.
constexpr int least_gain_divisor = 32;
/// Snapshots that are queued for the disk may take this much RAM, or the RAM budget if that is more.
constexpr std::uint64_t least_backlog = 32 * mib;

prefix_cache_options with_defaults(prefix_cache_options options) {
  if (!options.warn) options.warn = [](const std::string&) {};
  return options;
}

std::uint64_t budget_for(const prefix_cache_options& options) {
  if (options.ram_bytes) return *options.ram_bytes;
  const std::uint64_t free = options.free_ram();
  return std::min((free - std::min(free, options.least_free_ram)) / 5 * 2, options.most_default_bytes);
}

/// Returns the snapshot with as many checkpoints as fit in `budget` bytes, but no fewer than `fewest`.
shared_snapshot thinned_to_fit(shared_snapshot snapshot, std::uint64_t budget, std::size_t fewest) {
  if (bytes_of(*snapshot) <= budget) return snapshot;
  auto thinner = std::make_shared<kv_snapshot>(*snapshot);
  while (bytes_of(*thinner) > budget && thinner->checkpoints.size() > fewest)
    thin_out(thinner->checkpoints, thinner->checkpoints.size() - 1);
  return thinner;
}

}  // namespace

class prefix_cache::tiers {
 public:
  tiers(snapshot_format format, prefix_cache_options options)
      : format_(std::move(format)),
        options_(with_defaults(std::move(options))),
        budget_(budget_for(options_)),
        ram_(format_.any_length) {
    if (options_.folder.empty() && !options_.ram_bytes && budget_ == 0) warn_of_short_ram();
    if (options_.folder.empty()) return;
    disk_ = options_.disk ? options_.disk : open_disk_tier(options_);
    write_queue_ = std::make_unique<write_queue>(*disk_, format_);
  }

  ~tiers() {
    if (!write_queue_) return;
    for (shared_snapshot& evicted : ram_.take_all())
      write_queue_->add(std::move(evicted), std::numeric_limits<std::uint64_t>::max());
  }

  match find(std::span<const token_id> prompt, int to_beat, const conversation_owner& owner) {
    best_match best{.length = std::max(to_beat, 0)};
    match found{.source = find_in_ram(prompt, owner, best)};
    if (shared_snapshot restored = disk_ ? restore(prompt, owner, best) : nullptr)
      found = {.source = std::move(restored), .from_disk = true};
    found.length = found.source ? best.length : 0;
    found.shared = best.shared;
    return found;
  }

  int cached_tokens(std::span<const token_id> prompt, const conversation_owner& owner) {
    best_match best;
    find_in_ram(prompt, owner, best);
    if (disk_) disk_->find(prompt, format_, owner, best);
    return best.length;
  }

  bool make_room(std::uint64_t bytes, const kv_snapshot& in_use) {
    if (bytes > budget_ && !disk_) return false;
    if (!free_ram_for(bytes, in_use)) return false;
    if (bytes <= budget_) shrink_to(budget_ - bytes, in_use);
    return true;
  }

  /// Evicts snapshots until the machine has `bytes` free above `least_free_ram`. Returns false, and evicts no
  /// more, if evicting all of them would not be enough.
  bool free_ram_for(std::uint64_t bytes, const kv_snapshot& in_use) {
    for (;;) {
      // Read the queue's size before the free RAM, so that a write that ends in between is counted in at
      // least one.
      const std::uint64_t evicted = write_queue_ ? write_queue_->bytes() : 0;
      const std::uint64_t to_be_freed = write_queue_ ? write_queue_->bytes_beyond(in_use) : 0;
      const std::uint64_t free = options_.free_ram(), wanted = bytes + options_.least_free_ram;
      if (free >= wanted) return true;
      const std::uint64_t lacking = wanted - free;
      if (lacking > ram_.bytes_beyond(in_use) + to_be_freed) {
        warn_of_short_ram();
        return false;
      }
      // The sequence in use is about to supersede its earlier turns, so nobody should wait for their files.
      if (ram_.erase_earlier_turns(in_use)) continue;
      if (to_be_freed < lacking) shrink_to(ram_.bytes() - (lacking - to_be_freed));
      if (write_queue_) write_queue_->wait_for(left_of(evicted, lacking));
    }
  }

  void thin(std::map<int, checkpoint>& checkpoints, int tokens) const {
    if (format_.state_bytes == 0) return;
    const std::uint64_t room = left_of(budget_, pages_for(tokens, format_) * format_.page_bytes);
    thin_out(checkpoints, std::max<std::uint64_t>(essential_checkpoints, room / format_.state_bytes));
  }

  bool wants(int tokens) const {
    return tokens >= std::max(options_.least_tokens, 1) && (budget_ > 0 || disk_);
  }

  void put(shared_snapshot finished) {
    if (!finished || !wants(static_cast<int>(finished->tokens.size()))) return;
    if (prefix_view_of(*finished, format_.any_length).end() == 0) return;
    // A snapshot that is too large for the RAM budget must not evict the others.
    const std::size_t fewest = disk_ ? essential_checkpoints : 1;
    if (!disk_ && bytes_of(*thinned_to_fit(finished, budget_, fewest)) > budget_) return;
    finished = thinned_to_fit(ram_.absorb_into(std::move(finished)), budget_, fewest);
    if (bytes_of(*finished) > budget_ && !spares_current()) return send_to_disk(std::move(finished));
    keep(finished);
  }

  bool erase(std::uint64_t label) {
    const bool in_ram = ram_.erase_labelled(label);
    return (write_queue_ && write_queue_->erase_labelled(label)) || in_ram;
  }

  void flush() const {
    if (write_queue_) write_queue_->wait_for(0);
  }

  prefix_cache_status status() const {
    prefix_cache_status result{.in_ram = ram_.count(), .ram_bytes = ram_.bytes(), .ram_budget = budget_};
    if (disk_) disk_->report(format_, result);
    return result;
  }

 private:
  /// Searches RAM and then the write queue. Snapshots move in that order and then to disk, so a caller that
  /// searches the disk next misses none that is in transit.
  shared_snapshot find_in_ram(std::span<const token_id> prompt, const conversation_owner& owner,
                              best_match& best) {
    shared_snapshot found = ram_.find(prompt, owner, best);
    if (!write_queue_) return found;
    for (const shared_snapshot& evicted : write_queue_->contents())
      if (owner.shares_with(evicted->owner) &&
          best.consider(prefix_view_of(*evicted, format_.any_length), prompt))
        found = evicted;
    return found;
  }

  void send_to_disk(shared_snapshot evicted) {
    if (evicted && write_queue_) write_queue_->add(std::move(evicted), std::max(budget_, least_backlog));
  }

  /// Whether the current conversation stays in RAM even if it alone exceeds the budget. Its sequence holds
  /// the same pages and checkpoints, so writing it to disk after every turn would free nothing, and would
  /// take the disk from the experts. A budget that the user gave is kept strictly.
  bool spares_current() const { return disk_ && !options_.ram_bytes; }

  void shrink_to(std::uint64_t bytes, const kv_snapshot& current = {}) {
    while ((ram_.bytes() > bytes || ram_.count() > most_in_ram) &&
           !(spares_current() && ram_.has_only_turn_of(current)))
      send_to_disk(ram_.evict_one());
  }

  void keep(const shared_snapshot& newest) {
    ram_.add(newest);
    shrink_to(budget_, *newest);
  }

  /// Warns once. Without the warning, the only symptom would be slow prompts.
  void warn_of_short_ram() {
    if (std::exchange(warned_of_short_ram_, true)) return;
    options_.warn(
        fmt::format("prompts will be prefilled again, since the prefix cache would leave less than {} of RAM "
                    "free; free some, or lower {}",
                    format_bytes(options_.least_free_ram), option_name("least_free_ram")));
  }

  /// Reads the best file, if it beats `best` by enough. If that read fails, it tries the next best.
  shared_snapshot restore(std::span<const token_id> prompt, const conversation_owner& owner,
                          best_match& best) {
    for (;;) {
      best_match on_disk = best;
      const shared_entry source = disk_->find(prompt, format_, owner, on_disk);
      const int length = on_disk.length;
      const std::uint64_t bytes = pages_for(length, format_) * format_.page_bytes + format_.state_bytes;
      if (!source || length - best.length < length / least_gain_divisor || !free_ram_for(bytes, {})) {
        best.shared = on_disk.shared;
        return nullptr;
      }
      if (shared_snapshot restored = disk_->read(*source, length)) {
        best = on_disk;
        if (bytes <= budget_) keep(restored);
        return restored;
      }
    }
  }

  snapshot_format format_;
  prefix_cache_options options_;
  std::uint64_t budget_;
  bool warned_of_short_ram_ = false;
  ram_snapshots ram_;
  std::shared_ptr<disk_tier> disk_;  ///< This and `write_queue_` are null if there is no disk tier.
  std::unique_ptr<write_queue> write_queue_;
};

prefix_cache::prefix_cache(snapshot_format format, prefix_cache_options options)
    : tiers_(std::make_unique<tiers>(std::move(format), std::move(options))) {}

prefix_cache::~prefix_cache() = default;

prefix_cache::match prefix_cache::find(std::span<const token_id> prompt, int to_beat,
                                       const conversation_owner& owner) {
  return tiers_->find(prompt, to_beat, owner);
}

int prefix_cache::cached_tokens(std::span<const token_id> prompt, const conversation_owner& owner) {
  return tiers_->cached_tokens(prompt, owner);
}

bool prefix_cache::make_room(std::uint64_t bytes, const kv_snapshot& in_use) {
  return tiers_->make_room(bytes, in_use);
}

bool prefix_cache::free_ram_for(std::uint64_t bytes, const kv_snapshot& in_use) {
  return tiers_->free_ram_for(bytes, in_use);
}

void prefix_cache::thin(std::map<int, checkpoint>& checkpoints, int tokens) const {
  tiers_->thin(checkpoints, tokens);
}

bool prefix_cache::wants(int tokens) const { return tiers_->wants(tokens); }

void prefix_cache::put(std::shared_ptr<const kv_snapshot> finished) { tiers_->put(std::move(finished)); }

bool prefix_cache::erase(std::uint64_t label) { return tiers_->erase(label); }

void prefix_cache::flush() { tiers_->flush(); }

prefix_cache_status prefix_cache::status() const { return tiers_->status(); }

}  // namespace strata::detail
