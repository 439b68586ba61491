// eval: the perplexity of the user's own text, and the KL divergence that lossy options cause on it.

#include <fmt/core.h>

#include <algorithm>

#include "common/find_model.hpp"
#include "output.hpp"
#include "request_flags.hpp"
#include "strata/bench/quality.hpp"
#include "strata/core/fail.hpp"
#include "strata/runtime/schedule/job_output.hpp"

namespace strata::app {
namespace {

json figures_of(const text_score& score) {
  return {{"perplexity", score.perplexity}, {"misses_per_token", score.misses_per_token}};
}

json as_json(std::size_t tokens, const detail::bench::quality_result& quality) {
  json result{{"tokens", tokens}, {"exact", figures_of(quality.exact)}};
  if (const auto& cost = quality.lossy) {
    result["setting"] = figures_of(cost->score);
    result["setting"].update(
        {{"mean_kl", cost->mean_kl}, {"max_kl", cost->max_kl}, {"top1_agreement", cost->top1_agreement}});
  }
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

  const json result = as_json(text.size(), detail::bench::measure_quality(model, text));
  if (args.json) return print_json(result);
  print(fmt::format("{} tokens\n", text.size()));
  for (const char* name : {"exact", "setting"}) {
    const json figures = result.value(name, json::object());
    for (const auto& [figure, value] : figures.items())
      print(fmt::format("{:8} {:17} {:.5g}\n", name, figure, value.get<double>()));
  }
}

}  // namespace strata::app
