#include "strata/storage/mmap.hpp"

#include <map>

#include "drive_meter.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/stopwatch.hpp"
#include "strata/os/file_watch.hpp"
#include "strata/os/mapping.hpp"
#include "strata/os/pages.hpp"
#include "strata/storage/ram_tier.hpp"

namespace strata::storage {
namespace {

using namespace detail;

/// After an expert is found in the page cache, it is assumed to stay there this long, because checking takes
/// system calls.
constexpr double residency_check_seconds = 10;

/// A `ram_tier` that keeps no experts and has only temporary buffers, for the direct reads that bypass the
/// page cache.
std::unique_ptr<ram_tier> open_bypass(storage_context context) {
  if (context.transit_slots == 0) return nullptr;
  context.budget = 0;
  return std::make_unique<ram_tier>(context, tier_rule::fixed);
}

}  // namespace

struct mmap::state {
  struct mapped_file {
    file_watch watch;
    mapping pages;
  };

  explicit state(const storage_context& context)
      : catalogue(context.catalogue),
        prefill_allowance(context.budget >= total_bytes(catalogue) ? UINT64_MAX : context.budget / 4 * 3) {
    for (const file* source : files_of(catalogue))
      files.emplace(source, mapped_file{file_watch(*source), mapping(*source)});
    bypass = open_bypass(context);  // Opened after the mappings, which rule out direct I/O on Windows.
    for (const layer_experts& moe_layer : catalogue) resident_until.emplace_back(moe_layer.shape.count, 0.0);
  }

  void assume_resident(expert_id id) {
    resident_until[id.layer][id.index] = clock.seconds() + residency_check_seconds;
  }

  bool in_memory(expert_id id) {
    if (clock.seconds() < resident_until[id.layer][id.index]) return true;
    for (const expert_part& part : catalogue[id.layer].parts)
      if (!files.at(part.source).pages.in_memory(part.offset_of(id.index), part.bytes)) return false;
    assume_resident(id);
    return true;
  }

  bool bypasses_cache(read_purpose why) const {
    return bypass &&
           (why == read_purpose::load || (why == read_purpose::prompt && brought_bytes >= prefill_allowance));
  }

  void ask_for(expert_id id) {
    for (const expert_part& part : catalogue[id.layer].parts) {
      files.at(part.source).pages.will_need(part.offset_of(id.index), part.bytes);
      brought_bytes += part.bytes;
    }
  }

  const expert_catalogue& catalogue;
  std::map<const file*, mapped_file> files;
  std::unique_ptr<ram_tier> bypass;
  /// Prefill uses the page cache until this many bytes have been read into it. After that it would evict
  /// other experts from the page cache, so it uses direct I/O.
  std::uint64_t prefill_allowance;
  std::uint64_t brought_bytes = 0, counted_bytes = 0;
  std::vector<std::vector<double>> resident_until;
  stopwatch clock;
  drive_meter meter;
};

mmap::mmap(const storage_context& context) : state_(std::make_unique<state>(context)) {}

mmap::~mmap() = default;

void mmap::submit(std::span<const expert_id> batch, read_purpose why) {
  std::vector<expert_id> direct;
  for (const expert_id id : batch) {
    if (state_->in_memory(id)) continue;
    if (state_->bypasses_cache(why)) {
      direct.push_back(id);
    } else {
      state_->ask_for(id);
    }
  }
  if (!direct.empty()) state_->bypass->submit(direct, why);
}

void mmap::anticipate(std::span<const expert_id> predictions, read_purpose why) {
  if (state_->bypasses_cache(why)) state_->bypass->anticipate(predictions, why);
}

bool mmap::ready(expert_id id) {
  return (state_->bypass && state_->bypass->ready(id)) || state_->in_memory(id);
}

bool mmap::is_pinned(expert_id id) const { return state_->bypass && state_->bypass->is_pinned(id); }

expert_lease mmap::take(expert_id id, read_purpose why) const {
  if (state_->bypass && state_->bypass->expects(id)) return state_->bypass->take(id, why);
  const bool present = state_->in_memory(id);
  const std::size_t step = page_size();
  expert_lease lease;
  for (std::size_t i = 0; i < lease.parts.size(); ++i) {
    const expert_part& part = state_->catalogue[id.layer].parts[i];
    lease.parts[i] = state_->files.at(part.source).pages.bytes().data() + part.offset_of(id.index);
    // Fault the pages in now, so that the wait is counted as disk time and not as CPU time.
    for (std::size_t at = 0; !present && at < part.bytes; at += step) [[maybe_unused]]
      const std::byte touched = *static_cast<const volatile std::byte*>(lease.parts[i] + at);
  }
  if (present) return lease;
  verify();
  state_->assume_resident(id);
  return lease;
}

bool mmap::poll() { return state_->bypass && state_->bypass->poll(); }

void mmap::verify() const {
  for (const auto& [source, mapped] : state_->files) {
    mapped.watch.check();
    if (mapped.pages.damaged())
      fail("a part of {} could not be read; check the disk, and start again", source->path().string());
  }
}

std::uint64_t mmap::count_drive_bytes() {
  const std::uint64_t direct = state_->bypass ? state_->bypass->count_drive_bytes() : 0;
  const std::uint64_t brought = state_->brought_bytes;
  return state_->meter.count(direct + brought - std::exchange(state_->counted_bytes, brought));
}

}  // namespace strata::storage
