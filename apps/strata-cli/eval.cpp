// What the settings that change answers cost, on the user's own text.

#include <fmt/core.h>

#include <algorithm>

#include "common/find_model.hpp"
#include "input.hpp"
#include "output.hpp"
#include "strata/core/fail.hpp"
#include "strata/evaluation.hpp"
#include "strata/runtime/schedule/job_output.hpp"

namespace strata::app {
namespace {

json figures_of(const text_score& score) {
  return {{"perplexity", score.perplexity}, {"misses_per_token", score.misses_per_token}};
}

/// The exact engine is gone before the other is loaded, so that both need not fit at once.
baseline read_exactly(found_model model, std::span<const token_id> text) {
  model.options.routing.reset();
  model.options.kv = kv_format::fp16;
  if (model.description.is_stretched()) model.options.max_context = 0;
  model.options.on_routing = {};
  any_engine exact = model.load();
  return {exact, text};
}

json evaluate(const found_model& model, std::span<const token_id> text) {
  json result{{"tokens", text.size()}};
  if (!model.options.routing && model.options.kv == kv_format::fp16 && !model.description.is_stretched()) {
    any_engine exact = model.load();
    result["exact"] = figures_of(score_text(exact, text));
    return result;
  }
  const baseline exact = read_exactly(model, text);
  any_engine lossy = model.load();
  const text_comparison cost = exact.compare(lossy);
  result["exact"] = figures_of(exact.score());
  result["setting"] = figures_of(cost.score);
  result["setting"].update(
      {{"mean_kl", cost.mean_kl}, {"max_kl", cost.max_kl}, {"top1_agreement", cost.top1_agreement}});
  return result;
}

}  // namespace

void run_eval(const arguments& args) {
  engine_options options = args.engine;
  options.window_rows = 1;
  const found_model model = find_model(args.model, options);
  std::vector<token_id> text =
      args.tokens ? parse_tokens(*args.tokens) : raw_prompt(args, tokenizer(model.keys()));
  text.resize(std::min<std::size_t>(text.size(), args.max_tokens));
  if (text.size() < 2) detail::fail<usage_error>("the text is too short to score; give at least two tokens");
  detail::check_text(model.description, text);

  const json result = evaluate(model, text);
  if (args.json) return print_json(result);
  print(fmt::format("{} tokens\n", text.size()));
  for (const char* name : {"exact", "setting"}) {
    const json figures = result.value(name, json::object());
    for (const auto& [figure, value] : figures.items())
      print(fmt::format("{:8} {:17} {:.5g}\n", name, figure, value.get<double>()));
  }
}

}  // namespace strata::app
