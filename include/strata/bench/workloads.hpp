#pragma once

// The prompts that the benchmark times.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "strata/hub/found_model.hpp"
#include "strata/text/tokenizer.hpp"

namespace strata::detail::bench {

struct bench_prompt {
  std::vector<token_id> tokens;
  std::vector<token_id> reply;  ///< What a correct engine generates. Empty if that is not known.

  /// Whether `generated` is a prefix of `reply`. Unset if the reply is not known.
  std::optional<bool> check_reply(std::span<const token_id> generated) const;
};

/// Prompts whose timings are summarised together. If there is an `opening`, which is not timed, they are
/// later turns of the conversation that it starts. Otherwise each starts from an empty KV cache.
struct workload {
  std::string name;
  std::vector<bench_prompt> prompts;
  bench_prompt opening;

  /// The context length that it needs, if each reply has `new_tokens` tokens.
  std::int64_t context(int new_tokens) const;
};

/// Supplies prompts. A stand-in (a synthetic model with a real one's shape) comes with a folder of prompts
/// and their expected replies. Where the folder lacks a prompt, random tokens take its place.
class prompt_source {
 public:
  /// An empty `folder` means the folder "prompts" beside the model.
  prompt_source(const found_model& model, const std::filesystem::path& folder);

  bench_prompt warm_up() { return make("warm-up", 0, chat_tokens); }
  /// `name` is chat, 4k, 16k, 32k, 128k, agent, or a prompt length. Throws `usage_error` for any other.
  workload workload_named(std::string_view name, int repeats);

  /// One short prompt for each of `count` concurrent clients, all on different topics.
  std::vector<bench_prompt> clients(int count);

 private:
  static constexpr int chat_tokens = 128;
  static constexpr int turn_tokens = 200;

  bench_prompt make(std::string_view kind, int index, int length);

  std::filesystem::path folder_;
  tokenizer vocabulary_;
  unsigned made_ = 0;  ///< The random prompts made so far, which seeds the next one.
};

/// Lengthens the model's context to hold the workloads, unless the user has set it. Throws `usage_error` if
/// they still do not fit.
void fit_context(found_model& model, std::span<const workload> workloads, int new_tokens);

}  // namespace strata::detail::bench
