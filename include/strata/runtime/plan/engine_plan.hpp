#pragma once

// Plans a whole engine: which layers go on which device, each stage's memory, and the experts' RAM.

#include <string>

#include "strata/runtime/expert_store.hpp"
#include "strata/runtime/plan/memory_plan.hpp"

namespace strata::detail {

/// A GPU named in the options, with what was learned by opening it.
struct opened_card {
  card_choice choice;
  device_info device;
  /// The bandwidth of the GPU's own memory. It is measured only for a layer split.
  double bytes_per_second = 1;
};

struct stage_plan {
  int card = 0;  ///< An index into the list of opened GPUs.
  model_description model;
  memory_plan memory;
};

/// The plan of a whole engine: its stages in layer order, and the expert store that they share. The sizes
/// inherited from `memory_plan` are sums over the stages.
struct engine_plan : memory_plan {
  model_description model;
  std::vector<stage_plan> stages;
  expert_store_plan store;
  /// Whether two stages are on the same GPU. A step whose kernels are waiting for the host may occupy the
  /// whole GPU, so the host must not wait for other GPU work meanwhile, or both would stall.
  bool shares_a_card = false;
};

/// Returns the GPU for each stage, as `options` name or imply. Throws `usage_error` if an option is out of
/// range.
std::vector<card_choice> cards_for(const engine_options& options);

/// Makes the plan. If the model cannot fit, throws an error that names the setting to change. A replica
/// passes the plan of the expert store that it shares as `shared`; otherwise that is null.
engine_plan plan_engine(model_description model, const engine_options& options,
                        std::span<const opened_card> cards, std::uint64_t available_ram,
                        const backend_sizes& sizes, const expert_store_plan* shared);

/// Describes the devices, the expert cache and the storage policy in one line.
std::string summary_of(const engine_plan& plan);

}  // namespace strata::detail
