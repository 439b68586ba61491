#pragma once

#include "strata/kv/snapshot.hpp"
#include "strata/model/lookups.hpp"
#include "strata/runtime/plan/engine_plan.hpp"
#include "strata/runtime/stage/stage.hpp"

namespace strata::detail {

/// Where a stage's part of a sequence's state and of each page begins.
struct placed_stage {
  std::unique_ptr<stage> work;
  std::size_t state_offset = 0, page_offset = 0;

  stage* operator->() const { return work.get(); }
};

/// A loaded model, whatever the back end: its stages, and what they share.
class model_runner {
 public:
  using stage_factory =
      std::function<std::unique_ptr<stage>(const stage_plan&, int first_moe_layer, token_lookups&)>;

  model_runner(engine_plan plan, engine_options options, std::shared_ptr<expert_store> store,
               token_lookups::task_runner for_each, const stage_factory& make_stage);

  const model_description& model() const { return plan_.model; }
  const engine_plan& plan() const { return plan_; }
  const engine_options& options() const { return options_; }
  const std::shared_ptr<expert_store>& store() const { return store_; }
  token_lookups& lookups() { return lookups_; }
  std::span<const placed_stage> stages() const { return stages_; }
  /// The stage that has the results.
  stage& last() const { return *stages_.back().work; }

  /// Whether sequences with so many pages each are within the plan.
  bool could_hold(std::span<const int> pages) const;
  /// The numbers of the sequences that are not open.
  std::vector<int>& free_sequences() { return free_sequences_; }

  /// What the stages have done since the last call.
  engine_counters take_counters();
  std::vector<expert_place> map_experts() const;
  snapshot_format format() const;

  /// See `stage::recover`.
  void recover();

 private:
  engine_plan plan_;
  engine_options options_;
  std::shared_ptr<expert_store> store_;
  token_lookups lookups_;
  std::vector<placed_stage> stages_;
  std::vector<int> free_sequences_;
};

}  // namespace strata::detail
