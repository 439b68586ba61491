// Times the host's work to choose a token, with the vocabulary of a GGUF. Usage: bench-sampling MODEL

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <random>
#include <stdexcept>

#include "strata/runtime/sampling/sampler.hpp"
#include "strata/text/model_text.hpp"
#include "strata/text/reply_constraint.hpp"

namespace strata::detail {
namespace {

constexpr int prompt_tokens = 32768;
constexpr int least_logits = 248320;  // Flash-Next's. A smaller vocabulary is padded.
constexpr const char* schema = R"({"type": "array", "items": {"type": "object", "properties": {
  "name": {"type": "string"}, "year": {"type": "integer"}, "notes": {"type": "string", "maxLength": 2000}}}})";
constexpr const char* answer_item =
    R"({"name": "Ada Lovelace", "year": 1843, "notes": "She wrote the first program for a machine."})";

struct setting {
  const char* name;
  sampling_options options;
  bool has_grammar = false;
};

/// Made-up logits, and what a device would report of them.
struct step_logits {
  std::vector<float> all;
  best_logits best{};
};

/// A peaked row gives the token of rank r a probability proportional to 1 / r^2, with `likeliest` first. A
/// flat row is normal noise, as from a model with random weights.
step_logits make_row(int vocabulary, token_id likeliest, bool is_peaked, std::mt19937& random) {
  std::vector<candidate> ranked(vocabulary);
  for (int token = 0; token < vocabulary; ++token) ranked[token].token = token;
  std::ranges::shuffle(ranked, random);
  std::swap(ranked.front(), *std::ranges::find(ranked, likeliest, &candidate::token));
  step_logits row{.all = std::vector<float>(vocabulary)};
  std::normal_distribution<float> noise;
  double sum = 0;
  for (float rank = 1; candidate & each : ranked) {
    row.all[each.token] = each.logit = is_peaked ? -2 * std::log(rank++) : noise(random);
    sum += std::exp(each.logit);
  }
  std::ranges::partial_sort_copy(ranked, row.best.best, ranks_before);
  row.best.log_sum = static_cast<float>(std::log(sum));
  return row;
}

/// Prints the mean CPU time for a token, and the share of tokens that needed the whole row.
void time_setting(const setting& tried, const constraint_factory& constraints, std::vector<token_id> text,
                  std::span<const token_id> answer, std::span<const step_logits> rows) {
  reply_rules rules;
  if (tried.has_grammar) rules.answer = json_schema{schema};
  const std::shared_ptr<token_constraint> constraint = constraints.make(rules);
  sampler chooser(tried.options, static_cast<int>(rows.front().all.size()), text.size());
  std::vector<float> fetched;
  double seconds = 0;
  int whole_rows = 0;
  for (std::size_t at = 0; at < answer.size(); ++at) {
    fetched = rows[at].all;  // The copy from the device is not timed.
    const std::clock_t start = std::clock();
    if (!chooser.sample(rows[at].best, text, constraint.get())) {
      chooser.sample(fetched, text, constraint.get(), &rows[at].best);
      ++whole_rows;
    }
    if (constraint) constraint->accept(answer[at]);
    seconds += static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    text.push_back(answer[at]);
  }
  const auto count = static_cast<double>(answer.size());
  fmt::print("  {:<34}{:8.1f} us  {:3.0f}% whole rows\n", tried.name, 1e6 * seconds / count,
             100 * whole_rows / count);
}

void time_all(const char* path) {
  const tokenizer vocabulary = model_text(path).vocabulary();
  const constraint_factory constraints(vocabulary);
  const int size = std::max(least_logits, static_cast<int>(vocabulary.size()));
  std::string json = std::string("[") + answer_item;
  for (int item = 1; item < 8; ++item) json.append(", ").append(answer_item);
  const std::vector<token_id> answer = vocabulary.encode(json + "]");
  std::mt19937 random(1);
  std::vector<token_id> prompt(prompt_tokens);
  for (token_id& token : prompt) token = static_cast<token_id>(random() % (1 + random() % size / 8));

  const sampling_options usual{.temperature = 0.7F, .top_k = 20, .top_p = 0.8F};
  const sampling_options nucleus{.temperature = 1, .top_p = 0.95F};
  const auto penalised = [](sampling_options options, int window) {
    options.repetition_penalty = 1.1F;
    options.presence_penalty = 1.5F;
    options.penalty_window = window;
    return options;
  };
  const setting settings[] = {{"greedy", {}},
                              {"top-k 20", usual},
                              {"top-k 20, penalties", penalised(usual, 64)},
                              {"top-k 20, penalties over 32K", penalised(usual, 1 << 30)},
                              {"greedy, JSON schema", {}, true},
                              {"top-k 20, JSON schema", usual, true},
                              {"no top-k", {.temperature = 1}},
                              {"no top-k, top-p 0.95", nucleus},
                              {"the same, penalties", penalised(nucleus, 64)},
                              {"the same, penalties over 32K", penalised(nucleus, 1 << 30)},
                              {"the same, JSON schema", nucleus, true}};
  for (const bool is_peaked : {true, false}) {
    std::vector<step_logits> rows;
    rows.reserve(answer.size());
    for (const token_id token : answer) rows.push_back(make_row(size, token, is_peaked, random));
    fmt::print("{} logits, {} tokens:\n", is_peaked ? "Peaked" : "Flat", size);
    for (const setting& tried : settings) time_setting(tried, constraints, prompt, answer, rows);
  }
}

}  // namespace
}  // namespace strata::detail

int main(int count, char** words) try {
  if (count != 2) throw std::invalid_argument("usage: bench-sampling MODEL");
  strata::detail::time_all(words[1]);
} catch (const std::exception& problem) {
  std::fprintf(stderr, "%s\n", problem.what());
  return 1;
}
