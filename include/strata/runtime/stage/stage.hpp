#pragma once

// A stage is a run of consecutive layers on one device. A model has one stage, or one for each card of a
// layer split. Only a stage knows its back end, so everything above these interfaces is compiled once.

#include <span>

#include "strata/core/counters.hpp"
#include "strata/runtime/decode/stage_decode.hpp"
#include "strata/runtime/plan/memory_plan.hpp"
#include "strata/runtime/prefill/stage_prefill.hpp"
#include "strata/runtime/schedule/status.hpp"

namespace strata::detail {

/// A stage's part of every sequence: its KV pages and its recurrent state.
class stage_kv {
 public:
  virtual ~stage_kv() = default;

  /// Whether there is memory for the sequence to have this many KV pages. Check this before calling `want`.
  virtual bool has_room(int sequence, int pages) const = 0;
  /// Resizes the sequence to this many KV pages, or closes it: see `page_pool`.
  virtual void want(int sequence, int pages) = 0;

  /// Copies the recurrent state in from RAM. A null `from` gives a fresh state.
  virtual void load_state(int sequence, const std::byte* from) = 0;
  virtual void save_state(int sequence, std::byte* to) = 0;
  virtual void load_page(int sequence, int page, const std::byte* from) = 0;
  virtual void save_page(int sequence, int page, std::byte* to) = 0;
};

/// A stage's expert cache, as the scheduler sees it between steps.
class stage_experts {
 public:
  virtual ~stage_experts() = default;

  /// Appends where each of the stage's experts is now.
  virtual void map(std::vector<expert_place>& places) = 0;
  /// Spends up to `seconds` copying experts from RAM into the cache slots that a prefill has given back.
  virtual void refill(double seconds) = 0;
  /// Appends the built-in eviction score of each expert, to be stored with a conversation.
  virtual void save_usage(std::vector<float>& usage) const = 0;
  /// Restores such scores from the front of `usage`, and returns the remainder, which is for later stages.
  virtual std::span<const float> restore_usage(std::span<const float> usage) = 0;
};

/// The output of the last stage's latest decode step, draft or prefill: one row for each token.
class stage_logits {
 public:
  virtual ~stage_logits() = default;

  /// Returns the row's top logits, which the device has already copied to the host. A draft has only its top
  /// one.
  virtual const best_logits& best(int row) const = 0;
  /// Downloads the whole row, which stays valid until the next call. For a draft, only the first row can be
  /// read, and only if the draft layer uses no shortlist.
  virtual std::span<const float> logits(int row) = 0;
};

/// One stage, as a set of narrow interfaces. While a decode step is running, only `counters`, `recover`,
/// `stage_kv::has_room`, `stage_kv::want` and `stage_experts::map` may be called.
class stage {
 public:
  virtual ~stage() = default;

  virtual stage_kv& kv() = 0;
  virtual stage_experts& experts() = 0;
  virtual stage_decode& decode() = 0;
  virtual stage_draft& drafts() = 0;
  virtual stage_logits& output() = 0;
  /// Borrows memory for one prefill from the expert cache. Null if that would not leave `spare` bytes for
  /// running sequences to grow into.
  virtual std::unique_ptr<stage_prefill> open_prefill(const prefill_size& size, std::size_t spare) = 0;

  virtual engine_counters& counters() = 0;
  /// Call this after a failure. It lets the device finish, and empties the expert cache, since copies into it
  /// may have been interrupted.
  virtual void recover() = 0;
  /// Runs `work`, and returns the seconds that the device spent in each kind of operation meanwhile. The
  /// result is empty if the back end cannot time them.
  virtual std::vector<std::pair<std::string, double>> profile(const std::function<void()>& work) = 0;
};

}  // namespace strata::detail
