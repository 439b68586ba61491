#include "ollama/context.hpp"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "strata/core/fail.hpp"

namespace strata::detail::serve::ollama {
namespace {

/// Some clients keep a context in 32-bit integers, so this takes 31 bits from each half of the hash.
std::array<token_id, 2> numbers_of(const image& picture) {
  const auto negative = [](std::uint64_t half) { return ~static_cast<token_id>(half >> 33); };
  return {negative(picture.hash()[0]), negative(picture.hash()[1])};
}

/// The prompt and the pictures that a context stands for.
generation_request read_context(const field& context, const job_builder& builder,
                                const conversation_owner& owner) {
  const model_card& card = builder.card();
  const auto check_length = [&](std::int64_t tokens) {
    if (tokens >= card.context) refuse_length(tokens, card.context - 1);
  };
  if (context.is_list()) check_length(std::ssize(context.value()));
  const std::vector<token_id> numbers =
      context.tokens(card.vocabulary.size(), card.pictures ? std::numeric_limits<token_id>::min() : 0);
  generation_request earlier;
  for (std::size_t at = 0; at < numbers.size(); ++at) {
    if (numbers[at] >= 0 || !card.pictures) {
      earlier.prompt.push_back(numbers[at]);
      continue;
    }
    const std::array wanted{numbers[at], at + 1 < numbers.size() ? numbers[at + 1] : 0};
    ++at;
    std::shared_ptr<const image> picture =
        builder.cached_picture([&](const image& held) { return numbers_of(held) == wanted; }, owner);
    if (!picture)
      fail<usage_error>(
          "the context has a picture that the server no longer holds; leave out the context, or send the "
          "conversation with its images to /api/chat");
    const auto position = static_cast<int>(earlier.prompt.size());
    check_length(position + picture->tokens());
    earlier.prompt.resize(position + picture->tokens(), card.pictures->pad_token);
    earlier.images.push_back({position, std::move(picture)});
  }
  return earlier;
}

}  // namespace

std::vector<token_id> context_of(const generation_request& wanted) {
  std::vector<token_id> numbers;
  auto next = wanted.prompt.begin();
  for (const auto& [position, picture] : wanted.images) {
    numbers.insert(numbers.end(), next, wanted.prompt.begin() + position);
    std::ranges::copy(numbers_of(*picture), std::back_inserter(numbers));
    next = wanted.prompt.begin() + position + picture->tokens();
  }
  numbers.insert(numbers.end(), next, wanted.prompt.end());
  return numbers;
}

/// To learn how the template ends a reply and goes on, this renders a placeholder exchange, and then replaces
/// it by the context.
reply_plan plan_after(const field& context, parsed_request asked, const job_builder& builder,
                      const field& common) {
  generation_request earlier = context ? read_context(context, builder, asked.owner) : generation_request{};
  std::vector<token_id>& tokens = earlier.prompt;
  if (tokens.empty()) return builder.plan_chat(std::move(asked), common);

  const model_card& card = builder.card();
  std::vector<chat::message>& messages = asked.talk.messages;
  messages.insert(messages.begin(), {{chat::role::user, "a"}, {chat::role::assistant, "b"}});
  const std::vector<token_id> other = builder.chat_prompt(asked, common);
  messages[1].text = "c";
  reply_plan plan = builder.plan_chat(std::move(asked), common);
  planned_reply& planned = plan.replies.front();
  generation_request& wanted = planned.work.request;

  // The two prompts first differ at the placeholder's reply, which is one token.
  auto rest = std::ranges::mismatch(wanted.prompt, other).in1;
  if (rest != wanted.prompt.end()) ++rest;
  if (card.vocabulary.ends_reply(tokens.back())) tokens.pop_back();
  const auto shift = static_cast<int>(std::ssize(tokens) - (rest - wanted.prompt.begin()));
  for (const prompt_image& placed : wanted.images)
    earlier.images.push_back({placed.position + shift, placed.picture});
  tokens.insert(tokens.end(), rest, wanted.prompt.end());
  if (std::ssize(tokens) >= card.context) refuse_length(std::ssize(tokens), card.context - 1);

  wanted.prompt = std::move(tokens);
  wanted.images = std::move(earlier.images);
  wanted.max_new_tokens =
      std::min(wanted.max_new_tokens, card.context - static_cast<int>(wanted.prompt.size()));
  planned.rules.max_tokens = wanted.max_new_tokens;
  if (planned.work.keeps) wanted.boundaries = chat::turn_ends(wanted.prompt, card.vocabulary);
  planned.place.reset();
  return plan;
}

}  // namespace strata::detail::serve::ollama
