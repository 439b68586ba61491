// Law 1: placement never changes an answer.

#include <doctest/doctest.h>

#include <algorithm>
#include <limits>
#include <random>

#include "engine/goldens.hpp"
#include "strata/runtime/model_runner.hpp"

namespace strata::test {
namespace {

struct outcome {
  logit_rows prompt, decode;
  pick_counts prefill_selections, decode_selections;
};

outcome run(const golden& model, const engine_options& options) {
  any_engine engine = open_engine(model.model, options);
  outcome result;
  engine_counters counters;
  result.prompt = logits_of(engine, std::span(model.tokens).first(80), logits_path::prompt, &counters);
  result.prefill_selections = counters.prompt;
  result.decode = logits_of(engine, std::span(model.tokens).first(40), logits_path::decode, &counters);
  result.decode_selections = counters.decode;
  return result;
}

void check_same(const outcome& expected, const outcome& actual) {
  CHECK(first_difference(expected.prompt, actual.prompt) == -1);
  CHECK(first_difference(expected.decode, actual.decode) == -1);
}

int experts_of(const golden& model) {
  return open_engine(model.model, test_options()).detail_runner().plan().experts;
}

/// Runs with all experts in the cache. Every other placement must match the result.
outcome reference_for(const golden& model) {
  engine_options options = test_options();
  options.expert_cache = experts_of(model);
  outcome result = run(model, options);
  CHECK(result.prefill_selections.cache == result.prefill_selections.total());
  CHECK(result.decode_selections.cache == result.decode_selections.total());
  return result;
}

/// An eviction policy that gives each expert one of `values` at random, anew at every call.
any_eviction_policy scores_among(std::vector<float> values) {
  return [values = std::move(values), random = std::minstd_rand(7)](const routed_tokens& /*tokens*/,
                                                                    std::span<float> scores) mutable {
    std::ranges::generate(scores, [&] { return values[random() % values.size()]; });
  };
}

}  // namespace

TEST_CASE("smoke: dividing an expert between the CPU and the GPU does not change a bit" *
          doctest::skip(!has_gpu)) {
  for (const char* name : {"gpt-oss", "qwen4exp-mixed"}) {
    const golden& model = golden_named(name);
    const auto decode = [&](std::uint64_t divisible_bytes, step_mode steps, engine_counters& counters) {
      engine_options options = test_options();
      options.expert_cache = experts_of(model) / 4;
      options.storage = storage_kind::resident;
      options.pcie_fraction = 0.45;
      options.steps = steps;
      options.detail_divisible_bytes = divisible_bytes;
      any_engine engine = open_engine(model.model, options);
      return logits_of(engine, std::span(model.tokens).first(4), logits_path::decode, &counters);
    };
    engine_counters whole, divided;
    const logit_rows expected = decode(UINT64_MAX, step_mode::recorded, whole);
    for (const step_mode steps : {step_mode::recorded, step_mode::segmented}) {
      INFO(model.name, ", steps ", static_cast<int>(steps));
      CHECK(first_difference(expected, decode(0, steps, divided)) == -1);
      // This model's experts are of one size, and a divided one counts as copied.
      if (model.name == "gpt-oss")
        CHECK(divided.decode.pcie_bytes / divided.decode.pcie < whole.decode.pcie_bytes / whole.decode.pcie);
    }
  }
}

TEST_CASE("cache size, PCIe share and storage do not change a bit") {
  for (const char* name :
       {"qwen4exp-mixed", "qwen4exp-wide", "granitemoe", "gpt-oss", "gemma4", "glm5-next"}) {
    const golden& model = golden_named(name);
    const outcome expected = reference_for(model);
    for (const int slots : {0, 2, experts_of(model) / 4}) {
      for (const std::optional<double> share :
           {std::optional(0.0), std::optional<double>(), std::optional(1.0)}) {
        for (const storage_kind storage : {storage_kind::mmap, storage_kind::resident}) {
          INFO(model.name, ", ", slots, " slots, share ", share.value_or(-1), ", storage ",
               static_cast<int>(storage));
          engine_options options = test_options();
          options.expert_cache = slots;
          options.pcie_fraction = share;
          options.storage = storage;
          check_same(expected, run(model, options));
        }
      }
    }
  }
}

TEST_CASE("cache, PCIe and CPU each serve experts, with the same bits") {
  const golden& model = golden_named("qwen4exp");
  const outcome expected = reference_for(model);
  for (const step_mode steps : {step_mode::recorded, step_mode::segmented}) {
    engine_options options = test_options();
    options.expert_cache = experts_of(model) / 4;
    options.pcie_fraction = 0.5;
    options.steps = steps;
    const outcome actual = run(model, options);
    check_same(expected, actual);
    for (const pick_counts& selections : {actual.prefill_selections, actual.decode_selections}) {
      CHECK(selections.cache > 0);
      CHECK(selections.pcie > 0);
      CHECK(selections.cpu > 0);
    }
    CHECK(actual.decode_selections.fill_bytes > 0);
    if (!has_gpu) CHECK(actual.decode_selections.prefetched > 0);  // On a GPU that depends on timing.
    CHECK(actual.prefill_selections.total() == expected.prefill_selections.total());
    CHECK(actual.decode_selections.total() == expected.decode_selections.total());
  }
}

TEST_CASE("no eviction policy changes a bit, however senseless its scores") {
  constexpr float infinite = std::numeric_limits<float>::infinity();
  constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();
  const std::pair<std::string, any_eviction_policy> policies[] = {
      {"LRU", eviction::lru{}},
      {"random", scores_among({1, 2, 4, 8, 16, 32, 64})},
      {"constant", scores_among({1})},
      {"NaN", scores_among({not_a_number})},
      {"infinite", scores_among({infinite})},
      {"negative", scores_among({-1, -2, -infinite})},
      {"mixed",
       scores_among({not_a_number, infinite, -infinite, -1, 0, 1, std::numeric_limits<float>::max()})}};
  const golden& model = golden_named("qwen4exp");
  const outcome expected = reference_for(model);
  engine_options options = test_options();
  options.expert_cache = experts_of(model) / 4;
  options.prompt_chunk = 33;
  for (const auto& policy : policies) {
    for (const std::optional<double> share : {std::optional<double>(), std::optional(1.0)}) {
      INFO(policy.first, " scores, share ", share.value_or(-1));
      options.eviction = policy.second;
      options.pcie_fraction = share;
      const outcome actual = run(model, options);
      check_same(expected, actual);
      if (share) CHECK(actual.decode_selections.pcie > 0);  // A fetch needs a slot, so experts were evicted.
    }
  }
}

TEST_CASE("threads and prefill chunks do not change a bit") {
  for (const char* name : {"qwen4exp-mixed", "qwen3moe", "gpt-oss", "gemma4", "glm5-next"}) {
    const golden& model = golden_named(name);
    const outcome expected = reference_for(model);
    for (const auto& [threads, chunk] : {std::pair{2, 0}, {3, 33}, {1, 7}}) {
      for (const std::optional<double> share : {std::optional<double>(), std::optional(0.5)}) {
        INFO(model.name, ", ", threads, " threads, chunks of ", chunk);
        engine_options options = test_options();
        options.expert_cache = experts_of(model) / 4;
        options.threads = threads;
        options.prompt_chunk = chunk;
        options.pcie_fraction = share;
        check_same(expected, run(model, options));
      }
    }
  }
}

TEST_CASE("chunked prefill also works with fewer selections than a layer has experts") {
  const golden& model = golden_named("qwen4exp");
  engine_options options = test_options();
  any_engine whole = open_engine(model.model, options);
  options.expert_cache = 1;
  options.prompt_chunk = 1;
  any_engine in_chunks = open_engine(model.model, options);
  for (std::size_t first = 0; first < 12; first += 3) {
    const std::span tokens = std::span(model.tokens).subspan(first, 3);
    CHECK(first_difference(logits_of(whole, tokens, logits_path::prompt),
                           logits_of(in_chunks, tokens, logits_path::prompt)) == -1);
  }
}

// The CPU back end's dense float work may round differently from one instruction set to another.
TEST_CASE("the host's instruction set does not change a bit" * doctest::skip(!has_gpu)) {
  for (const char* name : {"qwen4exp-mixed", "qwen4exp-wide", "gpt-oss", "gemma4", "glm5-next"}) {
    const golden& model = golden_named(name);
    const outcome expected = reference_for(model);
    for (const auto isa :
         {instruction_set::scalar, instruction_set::avx, instruction_set::avx2, instruction_set::avx512}) {
      INFO(model.name, ", ", static_cast<int>(isa));
      engine_options options = test_options();
      options.expert_cache = 2;
      options.pcie_fraction = 0;
      options.isa = isa;
      const outcome actual = run(model, options);
      CHECK(actual.decode_selections.cpu > 0);
      check_same(expected, actual);
    }
  }
}

}  // namespace strata::test
