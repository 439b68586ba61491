#include "strata/bench/quality.hpp"

namespace strata::detail::bench {
namespace {

baseline exact_baseline(found_model model, std::span<const token_id> text) {
  model.options.routing.reset();
  model.options.kv = kv_format::fp16;
  if (model.description.is_stretched()) model.options.max_context = 0;
  model.options.on_routing = {};  // A routing trace covers only the run with the options as given.
  any_engine exact = model.load();
  return {exact, text};
}

}  // namespace

quality_result measure_quality(const found_model& model, std::span<const token_id> text) {
  if (!model.options.routing && model.options.kv == kv_format::fp16 && !model.description.is_stretched()) {
    any_engine exact = model.load();
    return {score_text(exact, text)};
  }
  const baseline exact = exact_baseline(model, text);
  any_engine lossy = model.load();
  return {exact.score(), exact.compare(lossy)};
}

}  // namespace strata::detail::bench
