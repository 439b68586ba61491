#pragma once

// The experts in RAM and on disk: plans the RAM that they get, and owns the storage policy that all stages
// share.

#include <mutex>
#include <string>

#include "strata/os/drive_probe.hpp"
#include "strata/os/file_watch.hpp"
#include "strata/runtime/plan/memory_plan.hpp"
#include "strata/storage/concept.hpp"
#include "strata/storage/profile.hpp"

namespace strata::detail {

/// Bytes of RAM that the process needs outside the memory plan: code, tokenizer and the back end's scratch.
inline constexpr std::uint64_t process_reserve = std::uint64_t{128} << 20;

/// The chosen storage policy for expert weights, and how much RAM it may use.
struct expert_store_plan {
  storage_kind storage = storage_kind::mmap;
  std::string reason;
  std::uint64_t available_ram = 0;  ///< Bytes available to the whole engine.
  /// Bytes of `available_ram` that the engine and its replicas leave unused.
  std::uint64_t unplanned_ram = 0;
  std::uint64_t ram_bytes = 0;  ///< Bytes that the storage policy takes.

  std::uint64_t budget = 0;              ///< See `storage_context`.
  std::uint64_t pin_limit = UINT64_MAX;  ///< The most bytes that the storage policy may pin.
  /// Bytes that the engine holds pinned while the storage policy pins, and then frees for the driver.
  std::uint64_t pin_headroom = 0;
  int transit_slots = 0;
  /// Cache slots per main-model MoE layer whose experts have no copy in RAM: see `expert_cache`.
  int core_slots = 0;
  drive_probe drive{};
};

/// Chooses the storage policy and its RAM budget. `engine` is the memory plan summed over all stages. If
/// there is too little RAM, throws an error that names the setting to change.
expert_store_plan plan_expert_store(const model_description& model, const engine_options& options,
                                    const memory_plan& engine, std::uint64_t available_ram);

std::string_view name_of(storage_kind storage);

/// Owns the storage policy and the expert usage profile that all stages and replicas of a model share.
class expert_store {
 public:
  /// `pin` and `for_each` are called only during construction.
  expert_store(model_description model, expert_store_plan plan, storage_factory make,
               const decltype(storage_context::pin)& pin, decltype(storage_context::for_each) for_each,
               const engine_options& options);

  const expert_store_plan& plan() const { return plan_; }
  /// Returns the fallbacks taken during loading, and a diagnosis if loading was slow.
  const std::vector<std::string>& warnings() const { return warnings_; }
  void warn(std::string_view text) { warnings_.emplace_back(text); }

  /// Returns a message if a model file or the expert pack has changed since loading, and otherwise an empty
  /// string.
  std::string changed_file() const;
  /// Whether `later`, a model opened after this one, can share this store: it has the same files, unchanged.
  bool serves(const model_description& later) const;

  /// Returns a stage's view of the storage, in which layer 0 is the model's MoE layer `first_moe_layer`. Each
  /// view may be used from its own thread, and must be destroyed before the store.
  std::unique_ptr<any_storage> view_from(int first_moe_layer);

  /// Returns the expert usage that earlier runs recorded for a layer.
  layer_profile profile_of(int moe_layer);
  /// Saves the expert usage of a stage's layers to the profile. A failure to write the file is ignored.
  void remember(int first_moe_layer, const expert_profile& layers);

 private:
  class view;

  void adopt_pack(const progress_callback& progress);
  std::vector<std::vector<float>> initial_priorities() const;

  /// If there is an expert pack, the experts' file locations here point into the pack.
  model_description model_;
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
