// What the settings that change answers cost, on the user's own text.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "common/model_setup.hpp"
#include "input.hpp"
#include "output.hpp"
#include "strata/core/fail.hpp"
#include "strata/generate/reply.hpp"

namespace strata::app {
namespace {

std::vector<float> log_softmax(std::span<const float> logits) {
  const float greatest = *std::ranges::max_element(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - greatest);
  const float log_sum = greatest + static_cast<float>(std::log(sum));
  std::vector<float> result(logits.begin(), logits.end());
  for (float& value : result) value -= log_sum;
  return result;
}

/// Hears a row's number and its log-probabilities.
using row_listener = std::function<void(std::size_t, std::vector<float>)>;

/// Feeds `text` through the decode path, where routing policies act.
json score(const found_model& model, std::span<const token_id> text, const row_listener& listen) {
  std::size_t rows = 0;
  double surprise = 0;
  const auto on_row = [&](std::span<const float> logits) {
    std::vector<float> row = log_softmax(logits);
    surprise -= row[text[rows + 1]];
    listen(rows++, std::move(row));
  };
  const pick_counts picks =
      model.load().logits(text.first(text.size() - 1), logits_path::decode, on_row).decode;
  const auto count = static_cast<double>(rows);
  return {{"perplexity", std::exp(surprise / count)},
          {"misses_per_token", static_cast<double>(picks.prefetched + picks.pcie + picks.cpu) / count}};
}

/// Scores the model as it is set up, against the log-probabilities of exact settings.
json compare(const found_model& model, std::span<const token_id> text,
             const std::vector<std::vector<float>>& exact) {
  double sum = 0;
  double worst = 0;
  double agreed = 0;
  json result = score(model, text, [&](std::size_t index, const std::vector<float>& row) {
    const std::vector<float>& expected = exact[index];
    double kl = 0;
    for (std::size_t i = 0; i < row.size(); ++i) kl += std::exp(expected[i]) * (expected[i] - row[i]);
    sum += kl;
    worst = std::max(worst, kl);
    if (std::ranges::max_element(row) - row.begin() == std::ranges::max_element(expected) - expected.begin())
      ++agreed;
  });
  const auto count = static_cast<double>(exact.size());
  result.update({{"mean_kl", sum / count}, {"max_kl", worst}, {"top1_agreement", agreed / count}});
  return result;
}

}  // namespace

void run_eval(const arguments& args) {
  engine_options options = args.engine;
  options.window_rows = 1;
  const found_model model(args.model, options);
  std::vector<token_id> text =
      args.tokens ? parse_tokens(*args.tokens) : raw_prompt(args, tokenizer(model.keys()));
  text.resize(std::min<std::size_t>(text.size(), args.max_tokens));
  if (text.size() < 2) detail::fail<usage_error>("the text is too short to score; give at least two tokens");
  detail::check_prompt(model.description, text, 0);

  const bool lossy = options.routing || options.kv != kv_format::fp16;
  found_model reference = model;
  reference.options.routing.reset();
  reference.options.kv = kv_format::fp16;
  std::vector<std::vector<float>> exact;
  json result{{"tokens", text.size()}};
  result["exact"] = score(reference, text, [&](std::size_t /*index*/, std::vector<float> row) {
    if (lossy) exact.push_back(std::move(row));
  });
  if (lossy) result["setting"] = compare(model, text, exact);

  if (args.json) return print_json(result);
  print(fmt::format("{} tokens\n", text.size()));
  for (const char* name : {"exact", "setting"}) {
    const json figures = result.value(name, json::object());
    for (const auto& [figure, value] : figures.items())
      print(fmt::format("{:8} {:17} {:.5g}\n", name, figure, value.get<double>()));
  }
}

}  // namespace strata::app
