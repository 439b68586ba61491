#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "strata/text/tokenizer.hpp"

namespace strata::app {

struct bench_prompt {
  std::vector<token_id> tokens;
  std::vector<token_id> reply;  ///< What a right engine writes, if that is known.

  /// Whether `written` is the start of that reply.
  std::optional<bool> check_reply(std::span<const token_id> written) const;
};

/// Prompts that are timed together. With an `opening`, which is not timed, they are turns of one
/// conversation.
struct workload {
  std::string name;
  std::vector<bench_prompt> prompts;
  bench_prompt opening;

  /// The most tokens that it holds at once, with replies of `new_tokens`.
  std::int64_t context(int new_tokens) const;
};

/// Takes a stand-in's prompts where `folder` has them, and makes up random ones otherwise.
class prompt_source {
 public:
  prompt_source(std::filesystem::path folder, tokenizer vocabulary)
      : folder_(std::move(folder)), vocabulary_(std::move(vocabulary)) {}

  bench_prompt warm_up() { return make("warm-up", 0, chat_tokens); }
  /// Throws `usage_error` for a name that is neither a workload's nor a length.
  workload workload_named(std::string_view name, int repeats);

  /// A short prompt for each of so many clients, all on different topics.
  std::vector<bench_prompt> clients(int count);

 private:
  static constexpr int chat_tokens = 128;
  static constexpr int turn_tokens = 200;

  bench_prompt make(std::string_view kind, int index, int length);

  std::filesystem::path folder_;
  tokenizer vocabulary_;
  unsigned made_ = 0;
};

}  // namespace strata::app
