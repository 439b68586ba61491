// own_routing MODEL SLOTS TEXT: what a routing policy of one's own saves and costs, with so many experts
// cached.

#include <iostream>
#include <strata/backends.hpp>
#include <strata/engine.hpp>
#include <strata/strata.hpp>

#include "light_misses.hpp"

int main(int count, char** words) try {
  if (count != 4) throw strata::usage_error("usage: own_routing MODEL.gguf SLOTS TEXT");
  const std::vector<strata::token_id> text = strata::model_text(words[1]).vocabulary().encode(words[3]);
  strata::engine_options options;
  options.expert_cache = std::stoi(words[2]);
  options.max_context = static_cast<int>(text.size());

  // The exact engine goes before the other is loaded, so that each has the whole card.
  const strata::baseline exact = [&] {
    strata::any_engine engine = strata::open_engine(words[1], options);
    return strata::baseline(engine, text);
  }();
  strata::engine<strata::storage::mmap, light_misses, strata::backends::linked> own(words[1], options);
  const strata::text_comparison found = exact.compare(own);

  std::cout << "misses a token: " << found.score.misses_per_token << " against "
            << exact.score().misses_per_token << "\nmean KL: " << found.mean_kl
            << "\ntop-1 agreement: " << found.top1_agreement << '\n';
} catch (const std::exception& problem) {
  std::cerr << problem.what() << '\n';
  return 1;
}
