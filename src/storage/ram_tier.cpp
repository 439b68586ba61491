#include "strata/storage/ram_tier.hpp"

#include <algorithm>

#include "drive_meter.hpp"
#include "expert_reads.hpp"
#include "ram_slots.hpp"
#include "strata/core/error.hpp"

namespace strata::detail {
namespace {

/// The most bytes that one `poll` copies from direct I/O's aligned bounce buffer into experts' slots, which
/// takes about ten microseconds.
constexpr std::size_t bytes_per_poll = 64 * kib;

/// Decode blocks on its reads, so they are split into reads of at most this size. One is copied out of direct
/// I/O's bounce buffer while the others are still being read.
constexpr std::size_t decode_grain = 600 * kib;

/// Decode's prefetches start only while fewer bytes than this are in flight, so that they barely delay the
/// reads that decode will block on.
constexpr std::size_t prediction_backlog = 700 * kib;

/// The size of the aligned bounce buffer that direct I/O reads into, which limits the bytes in flight. It is
/// enough to keep a fast SSD busy for the few milliseconds between the engine's calls to this policy.
std::size_t buffer_bytes(const expert_catalogue& catalogue) {
  return std::min<std::size_t>(48 * mib, 32 * largest_expert(catalogue));
}

std::unique_ptr<range_reader> open_reader(const storage_context& context, read_mode mode) {
  return std::make_unique<range_reader>(
      files_of(context.catalogue),
      reader_settings{
          .mode = mode, .buffer_bytes = buffer_bytes(context.catalogue), .open_queue = context.open_queue});
}

}  // namespace

/// Schedules the disk reads into the RAM slots. The experts passed to `submit` come first, and prefetches use
/// the idle time.
class ram_tier::traffic {
 public:
  traffic(const storage_context& context, tier_rule rule)
      : catalogue(context.catalogue),
        slots(context, rule),
        reader(slots.complete() ? nullptr : open_reader(context, read_mode::direct)),
        full_backlog_(buffer_bytes(catalogue)) {}

  struct pending_read {
    expert_id id;
    read_purpose why;
  };

  bool is_reading() const { return !reader->idle() || !trickle_.empty(); }

  void collect(bool wait, std::size_t most_copied) {
    for (const finished_range& range : reader->collect(wait, most_copied)) {
      auto& slot = *reinterpret_cast<ram_slot*>(range.tag);
      slot.missing_bytes -= range.bytes;
      if (slot.problem.empty()) slot.problem = range.problem;
    }
  }

  void start_reads() {
    start_some(wanted, ram_slots::urgency::wanted, full_backlog_);
    if (has_prediction_for(read_purpose::prompt))
      start_some(predictions, ram_slots::urgency::prediction, full_backlog_ / 2);
    while (reader->backlog_bytes() < prediction_backlog && trickle()) {
    }
  }

  void advance(std::size_t most_copied) {
    if (!reader->idle()) collect(false, most_copied);
    start_reads();
  }

  /// Collects finished reads and starts more. In decode it copies nothing out of the bounce buffer, to keep
  /// the step's latency low.
  void advance(read_purpose why) { advance(why == read_purpose::decode ? 0 : SIZE_MAX); }

  /// Waits until the expert's read has succeeded or failed.
  ram_slot& await(const pending_read& one) {
    start_reads();
    // Waiting cannot free a slot, since only the caller can drop leases. So claim one at the urgency that
    // never fails, which allocates a slot if it must.
    if (!slots.find(one.id)) {
      add(*slots.claim(one.id, one.why, ram_slots::urgency::awaited), reads_);
      std::erase_if(wanted, [&](const pending_read& other) { return other.id == one.id; });
    }
    ram_slot& slot = *slots.find(one.id);
    if (!trickle_.empty() && trickle_.front().tag == tag_of(slot)) std::swap(trickle_, reads_);
    flush(one.why);
    while (slot.missing_bytes > 0) {
      collect(true, SIZE_MAX);
      if (slot.missing_bytes > 0) start_reads();
    }
    return slot;
  }

  const expert_catalogue& catalogue;
  ram_slots slots;
  /// Destroyed before the slots that it reads into. Null if every expert is in RAM.
  std::unique_ptr<range_reader> reader;
  std::deque<pending_read> wanted, predictions;
  std::uint64_t counted_bytes = 0;
  drive_meter meter;

 private:
  bool has_prediction_for(read_purpose why) const {
    return wanted.empty() && !predictions.empty() && predictions.front().why == why;
  }

  static std::uint64_t tag_of(const ram_slot& slot) { return reinterpret_cast<std::uintptr_t>(&slot); }

  std::size_t add(ram_slot& slot, std::vector<byte_range>& reads) const {
    return slot.missing_bytes =
               add_reads(reads, catalogue[slot.expert.layer], slot.expert.index, slot.host, tag_of(slot));
  }

  void flush(read_purpose why) {
    if (!reads_.empty()) reader->start(reads_, why == read_purpose::decode ? decode_grain : SIZE_MAX);
    reads_.clear();
  }

  void start_some(std::deque<pending_read>& pending, ram_slots::urgency how, std::size_t most_backlog) {
    if (pending.empty()) return;
    const read_purpose why = pending.front().why;
    for (std::size_t backlog = reader->backlog_bytes(); !pending.empty() && backlog < most_backlog;
         pending.pop_front()) {
      if (slots.find(pending.front().id)) continue;
      ram_slot* slot = slots.claim(pending.front().id, why, how);
      if (!slot) break;
      backlog += add(*slot, reads_);
    }
    flush(why);
  }

  /// Starts reading one more matrix of an expert predicted for decode. These prefetches "trickle" one matrix
  /// at a time, so that little is queued ahead of a read that decode must wait for. Returns false if there is
  /// none.
  bool trickle() {
    for (; trickle_.empty() && has_prediction_for(read_purpose::decode); predictions.pop_front()) {
      const auto& [id, why] = predictions.front();
      if (ram_slot* slot = slots.find(id) ? nullptr : slots.claim(id, why, ram_slots::urgency::prediction))
        add(*slot, trickle_);
    }
    if (trickle_.empty()) return false;
    reader->start(std::span(trickle_).last(1), decode_grain);
    trickle_.pop_back();
    return true;
  }

  std::size_t full_backlog_;
  std::vector<byte_range> reads_;
  std::vector<byte_range> trickle_;  ///< The matrices of one prefetched expert whose reads have not started.
};

std::uint64_t ram_tier::overhead_bytes(const expert_catalogue& catalogue, int transit_slots) {
  return transit_slots * largest_expert(catalogue) + buffer_bytes(catalogue);
}

ram_tier::ram_tier(const storage_context& context, tier_rule rule)
    : traffic_(std::make_unique<traffic>(context, rule)) {}

ram_tier::~ram_tier() = default;

void ram_tier::read_through_cache(const storage_context& context) {
  if (!traffic_->reader) return;
  std::string problem = "the cache gives other bytes than the drive";
  try {
    auto cached = open_reader(context, read_mode::cached);
    const expert_catalogue& catalogue = context.catalogue;
    const auto agree = [&](const layer_experts& moe_layer, int expert) {
      return read_expert(*cached, moe_layer, expert) == read_expert(*traffic_->reader, moe_layer, expert);
    };
    const layer_experts& middle = catalogue[catalogue.size() / 2];
    if (agree(catalogue.front(), 0) && agree(middle, middle.shape.count / 2) &&
        agree(catalogue.back(), catalogue.back().shape.count - 1)) {
      traffic_->reader = std::move(cached);
      traffic_->meter = {};
      return;
    }
  } catch (const error& failure) {
    problem = failure.what();
  }
  if (context.warn) context.warn("reads stay unbuffered, because " + problem);
}

void ram_tier::submit(std::span<const expert_id> batch, read_purpose why) {
  if (traffic_->slots.complete() || batch.empty()) return;
  traffic_->slots.open_batch(batch);
  traffic_->wanted.clear();
  std::erase_if(traffic_->predictions,
                [&](const traffic::pending_read& one) { return one.id.layer == batch.front().layer; });
  for (const expert_id id : batch)
    if (!traffic_->slots.find(id)) traffic_->wanted.push_back({id, why});
  traffic_->advance(why);
}

void ram_tier::anticipate(std::span<const expert_id> predictions, read_purpose why) {
  if (traffic_->slots.complete()) return;
  traffic_->predictions.clear();
  for (const expert_id id : predictions) traffic_->predictions.push_back({id, why});
  if (!predictions.empty() && why != read_purpose::decode)
    traffic_->slots.expect_predictions(predictions.front().layer);
  traffic_->advance(why);
}

void ram_tier::rank(int layer, std::span<const float> worth) { traffic_->slots.rank(layer, worth); }

bool ram_tier::expects(expert_id id) const {
  return traffic_->slots.find(id) ||
         std::ranges::any_of(traffic_->wanted,
                             [&](const traffic::pending_read& one) { return one.id == id; });
}

bool ram_tier::is_pinned(expert_id id) const {
  const ram_slot* slot = traffic_->slots.find(id);
  return slot && slot->device;
}

bool ram_tier::ready(expert_id id) {
  const ram_slot* slot = traffic_->slots.find(id);
  if (slot && slot->missing_bytes > 0) traffic_->collect(false, bytes_per_poll);
  return slot && slot->missing_bytes == 0 && slot->problem.empty();
}

bool ram_tier::poll() {
  if (!traffic_->reader) return false;
  traffic_->advance(bytes_per_poll);
  return traffic_->is_reading();
}

expert_lease ram_tier::take(expert_id id, read_purpose why) {
  ram_slots& slots = traffic_->slots;
  ram_slot* slot = slots.find(id);
  // A background read may have failed long ago, so retry it instead of reporting a stale error.
  if (slot && slot->missing_bytes == 0 && !slot->problem.empty()) slots.vacate(*std::exchange(slot, nullptr));
  if (!slot || slot->missing_bytes > 0) slot = &traffic_->await({id, why});
  if (!slot->problem.empty()) {
    const std::string problem = std::move(slot->problem);
    slots.vacate(*slot);
    traffic_->wanted.clear();
    throw error(problem);
  }
  expert_lease lease = slots.lease(*slot, why);
  if (!traffic_->wanted.empty() || !traffic_->predictions.empty()) traffic_->start_reads();
  return lease;
}

std::uint64_t ram_tier::count_drive_bytes() {
  if (!traffic_->reader) return 0;
  const std::uint64_t read = traffic_->reader->bytes_read();
  const std::uint64_t asked = read - std::exchange(traffic_->counted_bytes, read);
  return traffic_->reader->is_direct() ? asked : traffic_->meter.count(asked);
}

}  // namespace strata::detail
