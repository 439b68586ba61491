#pragma once

#include <span>

#include "strata/chat/conversation.hpp"
#include "strata/chat/reply_cache.hpp"
#include "strata/text/reply_format.hpp"

namespace strata::detail::chat {

/// Where in a conversation a reply is written.
struct reply_place {
  std::string context;  ///< A digest of all that comes before.
  std::string earlier;  ///< The last remembered reply among that, if any.
  std::size_t message = 0;
  std::vector<token_id> opening;  ///< The prompt's tokens after its last message.
  retention kept{};
};

struct prompt {
  std::vector<token_id> tokens;
  std::vector<int> boundaries;  ///< For `generation_request`.
  thinking_state thinking = thinking_state::closed;
  std::optional<reply_place> place;  ///< Unset if the reply will not be a turn of its own.
  bool thinking_is_off = false;      ///< The model could think, but this prompt does not let it.
  bool continues_thinking = false;   ///< For `reply_rules`.
  std::string continued_text{};      ///< For `reply_rules`.
};

/// A text as a prompt of its own: special tokens are parsed, and a model that wants a BOS gets one, not two.
std::vector<token_id> raw_prompt(std::string_view text, const tokenizer& vocabulary);

/// The lengths at which a prompt has just ended a turn. Messages cannot spell the tokens that do so.
std::vector<int> turn_ends(std::span<const token_id> tokens, const tokenizer& vocabulary);

/// Turns conversations into prompts that begin, token for token, with what the model has already read and
/// written. Clients resend a reply without its thinking or with its arguments rearranged, and even its exact
/// text may tokenise differently; so this remembers the replies, and puts their own tokens back. It does so
/// only after the very messages that a reply answered. Any thread may call it.
class prompt_builder {
 public:
  static constexpr std::uint64_t memory_bytes = std::uint64_t{32} << 20;

  /// With a `folder`, what it remembers outlives it, for builders that are given the same `model` identity.
  prompt_builder(tokenizer vocabulary, chat_template layout, const std::filesystem::path& folder = {},
                 reply_cache::warning_handler warn = {}, std::string_view model = {});

  const reply_format& format() const { return format_; }

  /// Renders the conversation once. Throws `usage_error` if the template cannot. It uses only what
  /// was remembered under the same `scope`, and what it remembers of this conversation is `kept` as asked.
  prompt build(conversation talk, const std::string& scope = {}, const retention& kept = {});

  /// For a reply that the model ended itself: what the client was told, and the tokens. It never waits.
  void remember(const reply_place& place, const message& said, std::span<const token_id> tokens);
  /// Deletes the replies with this label. Whether there were any.
  bool forget(std::uint64_t label) { return notes_.erase_labelled(label); }

 private:
  struct recalled;

  void order_tools(std::vector<tool>& tools, const reply_place& place);
  std::vector<recalled> recall(conversation& talk, reply_place& next);
  std::vector<token_id> encode(const conversation& talk) const;
  std::vector<token_id> encode_aside(const std::string& text) const;
  std::vector<token_id> find_assistant_heading() const;
  void restore(prompt& made, const conversation& talk, std::span<const recalled> replies) const;

  tokenizer vocabulary_;
  chat_template layout_;
  reply_format format_;
  /// What follows the end of a turn if, and only if, the next is an assistant's. Empty if there is no
  /// telling.
  std::vector<token_id> assistant_heading_;
  reply_cache notes_;
};

}  // namespace strata::detail::chat
