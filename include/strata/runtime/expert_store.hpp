#pragma once

#include <mutex>
#include <string>

#include "strata/os/drive_probe.hpp"
#include "strata/os/file_watch.hpp"
#include "strata/runtime/plan/memory_plan.hpp"
#include "strata/storage/concept.hpp"
#include "strata/storage/profile.hpp"

namespace strata::detail {

/// The RAM that a program takes beside its plan: its code, its tokenizer and the back end's scratch.
inline constexpr std::uint64_t process_reserve = std::uint64_t{128} << 20;

/// How experts will reach RAM.
struct expert_store_plan {
  storage_kind storage = storage_kind::mmap;
  std::string reason;
  std::uint64_t available_ram = 0;  ///< To the whole engine.
  std::uint64_t unplanned_ram = 0;  ///< What the engine and its replicas leave of that.
  std::uint64_t ram_bytes = 0;      ///< That storage takes.

  std::uint64_t budget = 0;              ///< See `storage_context`.
  std::uint64_t pin_limit = UINT64_MAX;  ///< The most that storage may pin.
  std::uint64_t pin_headroom = 0;        ///< That the engine keeps pinned while storage pins.
  int transit_slots = 0;
  int core_slots = 0;  ///< For each layer of the trunk: see `expert_cache`.
  drive_probe drive{};
};

/// `engine` holds the sums over all stages. Throws, naming the setting to change, if RAM is too short.
expert_store_plan plan_expert_store(const model_description& model, const engine_options& options,
                                    const memory_plan& engine, std::uint64_t available_ram);

std::string_view name_of(storage_kind storage);

/// The one storage that all stages and replicas of a model share, and their profile.
class expert_store {
 public:
  /// The context's functions are called only while this is constructed.
  expert_store(model_description model, expert_store_plan plan, storage_factory make,
               const decltype(storage_context::pin)& pin, decltype(storage_context::for_each) for_each,
               const engine_options& options);

  const expert_store_plan& plan() const { return plan_; }
  /// The fallbacks that loading took, and why it was slow if it was.
  const std::vector<std::string>& warnings() const { return warnings_; }
  void warn(std::string_view text) { warnings_.emplace_back(text); }

  /// Not empty if one of the model's files, or its pack, has changed since it was loaded.
  std::string changed_file() const;
  /// Whether a model that was opened later has the same files, and they are intact.
  bool serves(const model_description& later) const;

  /// The storage as a stage sees it, whose first layer of experts is `first_moe_layer`. Each may be used by a
  /// thread of its own, and must go before this does.
  std::unique_ptr<any_storage> view_from(int first_moe_layer);

  /// What earlier runs have learnt of a layer.
  layer_profile profile_of(int moe_layer);
  /// Saves what a stage has learnt of its layers. A profile that cannot be written is merely not kept.
  void remember(int first_moe_layer, const expert_profile& layers);

 private:
  class view;

  void adopt_pack(const progress_callback& progress);
  std::vector<std::vector<float>> initial_priorities() const;

  model_description model_;  ///< Its experts may have been pointed into the pack.
  expert_store_plan plan_;
  std::vector<std::string> warnings_;
  std::unique_ptr<file> pack_;
  std::vector<file_watch> files_;
  std::filesystem::path profile_path_;
  std::mutex profile_mutex_;
  expert_profile profile_;
  std::mutex storage_mutex_;
  std::unique_ptr<any_storage> storage_;
};

}  // namespace strata::detail
