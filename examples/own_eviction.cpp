// own_eviction MODEL SLOTS TEXT TRACE: tries an eviction policy of one's own on a cache of SLOTS experts. It
// records the routing of TEXT in the file TRACE, scores policies on that trace, then runs its own in the
// engine.

#include <iostream>
#include <strata/moe/replay.hpp>
#include <strata/strata.hpp>

namespace {

/// Least frequently used, with counts that decay by 2% a token.
struct decayed_lfu {
  void operator()(const strata::routed_tokens& tokens, std::span<float> scores) const {
    for (std::size_t first = 0; first < tokens.experts.size(); first += tokens.top_k) {
      for (float& score : scores) score = score < 1e-9F ? 0 : score * 0.98F;  // Denormals would be slow.
      for (const int expert : tokens.experts.subspan(first, tokens.top_k))
        if (expert >= 0) scores[expert] += 1;
    }
  }
};
static_assert(strata::eviction_policy<decayed_lfu>);

struct decoded {
  std::vector<float> logits;
  std::uint64_t misses = 0;
};

decoded decode(const char* model, const strata::engine_options& options,
               std::span<const strata::token_id> text) {
  decoded result;
  const strata::engine_counters counters =
      strata::open_engine(model, options)
          .logits(text, strata::logits_path::decode, [&](std::span<const float> row) {
            result.logits.insert(result.logits.end(), row.begin(), row.end());
          });
  result.misses = counters.decode.total() - counters.decode.cache;
  return result;
}

}  // namespace

int main(int count, char** words) try {
  if (count != 5) throw strata::usage_error("usage: own_eviction MODEL.gguf SLOTS TEXT TRACE");
  const std::vector<strata::token_id> text = strata::model_text(words[1]).vocabulary().encode(words[3]);
  const int slots = std::stoi(words[2]);
  strata::engine_options options;
  options.expert_cache = slots;
  options.max_context = static_cast<int>(text.size());

  strata::trace_writer writer(words[4]);
  options.on_routing = std::bind_front(&strata::trace_writer::add, &writer);
  const decoded built_in = decode(words[1], options, text);
  writer.finish();

  // A replay needs no weights, so this is the quick way to tune a policy.
  const strata::routing_trace trace = strata::read_trace(words[4]);
  const auto replayed_misses = [&](const strata::any_eviction_policy& policy, strata::admission admits) {
    const strata::replay_result result =
        strata::replay(trace, {.slots = slots, .eviction = policy, .admits = admits});
    return result.wants - result.hits;
  };
  using enum strata::admission;
  std::cout << "misses in replay: own " << replayed_misses(decayed_lfu{}, every_miss) << ", built-in "
            << replayed_misses({}, every_miss) << ", LRU "
            << replayed_misses(strata::eviction::lru{}, every_miss) << ", Belady "
            << replayed_misses(strata::eviction::belady(trace), better) << '\n';

  options.on_routing = {};
  options.eviction = decayed_lfu{};
  const decoded own = decode(words[1], options, text);
  const bool same = own.logits == built_in.logits;
  std::cout << "misses in the engine: own " << own.misses << ", built-in " << built_in.misses << '\n'
            << (same ? "The logits are identical.\n" : "The logits differ.\n");
  return same ? 0 : 1;
} catch (const std::exception& problem) {
  std::cerr << problem.what() << '\n';
  return 1;
}
