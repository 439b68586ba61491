#pragma once

#include <string>

#include "strata/runtime/expert_store.hpp"
#include "strata/runtime/plan/memory_plan.hpp"

namespace strata::detail {

/// A card that was named, once it has been opened.
struct opened_card {
  card_choice choice;
  device_info device;
  double bytes_per_second = 1;  ///< Reading its own memory. Only a split measures it.
};

struct stage_plan {
  int card = 0;  ///< Its place among those that were named.
  model_description model;
  memory_plan memory;
};

/// A whole engine: its stages in the order of their layers, and the experts' supply that they share. The
/// sizes that it inherits are the stages' sums.
struct engine_plan : memory_plan {
  model_description model;
  std::vector<stage_plan> stages;
  expert_store_plan store;
  /// Two stages are on one GPU. A step that waits for the host may fill it, so no other work may then be
  /// waited for.
  bool shares_a_card = false;
};

/// The cards that `options` name or imply: one for each stage. Throws `usage_error` for an option out of
/// range.
std::vector<card_choice> cards_for(const engine_options& options);

/// Throws, naming the setting to change, if the model cannot fit. A replica is given the supply that it
/// shares.
engine_plan plan_engine(model_description model, const engine_options& options,
                        std::span<const opened_card> cards, std::uint64_t available_ram,
                        const backend_sizes& sizes, const expert_store_plan* shared);

/// The devices, the cache and the storage, in one line.
std::string summary_of(const engine_plan& plan);

}  // namespace strata::detail
