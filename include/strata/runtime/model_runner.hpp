#pragma once

// A loaded model, as the scheduler sees it.

#include "strata/kv/snapshot.hpp"
#include "strata/model/lookups.hpp"
#include "strata/runtime/plan/engine_plan.hpp"
#include "strata/runtime/stage/stage.hpp"
#include "strata/runtime/vision/picture_cache.hpp"

namespace strata::detail {

/// A stage, and the byte offsets of its part within a saved recurrent state and within a saved KV page.
struct placed_stage {
  std::unique_ptr<stage> work;
  std::size_t state_offset = 0, page_offset = 0;

  stage* operator->() const { return work.get(); }
};

/// Owns a model's stages and what they share: the plan, the expert store and the embedding lookups. It does
/// not depend on the back end.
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
  picture_cache& pictures() { return pictures_; }
  std::span<const placed_stage> stages() const { return stages_; }
  /// Returns the last stage, which has the output head and the draft layer.
  stage& last() const { return *stages_.back().work; }

  /// Whether the memory plan has room for sequences with these numbers of KV pages, all at the same time.
  bool could_hold(std::span<const int> pages) const;
  /// The sequence numbers that are not in use.
  std::vector<int>& free_sequences() { return free_sequences_; }

  /// Returns the sum of the stages' counters, and resets them.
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
  picture_cache pictures_{plan_.model};
  std::vector<placed_stage> stages_;
  std::vector<int> free_sequences_;
};

}  // namespace strata::detail
