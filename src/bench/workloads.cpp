#include "strata/bench/workloads.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <random>

#include "strata/core/fail.hpp"
#include "strata/core/option_name.hpp"
#include "strata/core/parse.hpp"
#include "strata/text/text_file.hpp"

namespace strata::detail::bench {

std::optional<bool> bench_prompt::check_reply(std::span<const token_id> generated) const {
  if (reply.empty()) return std::nullopt;
  return std::ranges::mismatch(generated, reply).in1 == generated.end();
}

std::int64_t workload::context(int new_tokens) const {
  const bool is_conversation = !opening.tokens.empty();
  std::int64_t most = is_conversation ? std::ssize(opening.tokens) + new_tokens : 0;
  for (const bench_prompt& prompt : prompts) {
    const std::int64_t turn = std::ssize(prompt.tokens) + new_tokens;
    most = is_conversation ? most + turn : std::max(most, turn);
  }
  return most;
}

prompt_source::prompt_source(const found_model& model, const std::filesystem::path& folder)
    : folder_(folder.empty() ? model.description.files.front()->shard(0).path().parent_path() / "prompts"
                             : folder),
      vocabulary_(model.keys()) {}

std::vector<bench_prompt> prompt_source::clients(int count) {
  std::vector<bench_prompt> prompts;
  prompts.reserve(count);
  for (int index = 0; index < count; ++index) prompts.push_back(make("turn", index, turn_tokens));
  return prompts;
}

bench_prompt prompt_source::make(std::string_view kind, int index, int length) {
  const std::string stem = (folder_ / fmt::format("{}-{}", kind, index)).string();
  if (std::filesystem::exists(stem + ".txt"))
    return {vocabulary_.encode(read_text_file(stem + ".txt")),
            vocabulary_.encode(read_text_file(stem + ".reply.txt"))};
  std::mt19937 random(++made_);
  bench_prompt prompt{std::vector<token_id>(length), {}};
  for (token_id& token : prompt.tokens) token = static_cast<token_id>(random() % vocabulary_.size());
  return prompt;
}

workload prompt_source::workload_named(std::string_view name, int repeats) {
  constexpr int agent_turns = 4;

  constexpr int lengths[] = {chat_tokens, 4096, 16384, 32768, 131072, 0};
  const bool is_length = !name.empty() && std::isdigit(static_cast<unsigned char>(name.back())) != 0;
  const int length = is_length ? static_cast<int>(parse_integer(name, 1, 1 << 20))
                               : lengths[parse_choice(name, "chat|4k|16k|32k|128k|agent")];
  workload result{std::string(name), {}, {}};
  if (length > 0) {
    for (int index = 0; index < repeats; ++index) result.prompts.push_back(make(name, index, length));
    return result;
  }
  result.opening = make("16k", 2, 16384);
  for (int turn = 0; turn < agent_turns; ++turn) result.prompts.push_back(make("turn", turn, turn_tokens));
  return result;
}

void fit_context(found_model& model, std::span<const workload> workloads, int new_tokens) {
  std::int64_t context = 0;
  for (const workload& work : workloads) context = std::max(context, work.context(new_tokens));
  model.make_room_for(context);
  if (context > model.description.context)
    fail<usage_error>("the workloads need a context of {}, not {}; shorten them or raise {}", context,
                      model.description.context, option_name("max_context"));
}

}  // namespace strata::detail::bench
