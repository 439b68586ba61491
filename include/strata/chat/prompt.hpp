#pragma once

#include <span>

#include "strata/chat/conversation.hpp"
#include "strata/chat/reply_cache.hpp"
#include "strata/picture/cache.hpp"
#include "strata/picture/model_input.hpp"
#include "strata/text/reply_format.hpp"

namespace strata::detail::chat {

/// The position of a reply in its conversation, under which the reply cache stores it.
struct reply_place {
  std::string context;  ///< A digest of the tools' names and of all the messages before the reply.
  std::string earlier;  ///< The key of the last cached reply among those messages, if any.
  std::size_t message = 0;
  /// The prompt's tokens after its last message, which open the assistant's turn.
  std::vector<token_id> opening;
  retention kept{};
};

struct prompt {
  std::vector<token_id> tokens;
  /// The token positions at which messages end, for `generation_request::boundaries`.
  std::vector<int> boundaries;
  thinking_state thinking = thinking_state::closed;
  /// Unset if the reply cannot be cached as a turn of its own, as when it continues a message.
  std::optional<reply_place> place;
  bool thinking_is_off = false;     ///< The model is able to think, but this prompt has closed the thinking.
  bool continues_thinking = false;  ///< See `reply_rules::continues_thinking`.
  std::string continued_text{};     ///< See `reply_rules::continued_text`.
  call_syntax syntax = call_syntax::tagged_json;  ///< See `reply_rules::syntax`.
  std::vector<prompt_image> images{};             ///< For `generation_request::images`.
};

/// Tokenizes text as a prompt with no chat template. Special tokens are parsed, and a model that needs a BOS
/// token gets exactly one.
std::vector<token_id> raw_prompt(std::string_view text, const tokenizer& vocabulary);

/// The position at which each turn of a prompt ends. A message's text cannot produce the tokens that mark
/// turns, so these are the true ends.
std::vector<int> turn_ends(std::span<const token_id> tokens, const tokenizer& vocabulary);

/// Renders conversations as prompts that match the prefix cache token for token. Clients resend a reply
/// without its thinking, or with its tool arguments reordered, and even the exact text may tokenize
/// differently from how it was generated. So the builder keeps the generated tokens of each reply in a reply
/// cache, and substitutes them for the template's rendering. It does so only after the same messages that the
/// reply answered. Any thread may call it.
class prompt_builder {
 public:
  static constexpr std::uint64_t memory_bytes = std::uint64_t{32} << 20;

  /// If `folder` is not empty, the reply cache is saved there, for later builders with the same `model`
  /// identity. Without `pictures`, it refuses a conversation that has any.
  prompt_builder(tokenizer vocabulary, chat_template layout, const std::filesystem::path& folder = {},
                 reply_cache::warning_handler warn = {}, std::string_view model = {},
                 std::optional<picture_input> pictures = {});

  const reply_format& format() const { return format_; }
  decoded_picture_cache& pictures() { return pictures_; }

  /// Renders a conversation, or throws `usage_error` if the template cannot. Only replies and pictures
  /// that were cached under the same `scope` are used. `kept` says how long the cache may keep entries for
  /// this conversation.
  prompt build(conversation talk, const std::string& scope = {}, const retention& kept = {});

  /// Caches a reply that the model ended by itself: `said` is what the client received, and `tokens` what the
  /// model generated. It never waits for the disk.
  void remember(const reply_place& place, const message& said, std::span<const token_id> tokens);
  /// Deletes the cached replies and pictures with this label, and returns whether there were any replies.
  bool forget(std::uint64_t label);

 private:
  struct recalled;

  void check_pictures(const conversation& talk) const;
  void order_tools(std::vector<tool>& tools, const reply_place& place);
  std::vector<recalled> recall(conversation& talk, reply_place& next);
  std::vector<token_id> encode(const conversation& talk) const;
  std::vector<token_id> encode_aside(const std::string& text) const;
  std::vector<token_id> find_assistant_heading() const;
  void restore(prompt& made, const conversation& talk, std::span<const recalled> replies) const;

  tokenizer vocabulary_;
  chat_template layout_;
  reply_format format_;
  /// The tokens that begin an assistant's turn and no other kind of turn. Empty if the template has no such
  /// tokens, in which case replies are not cached.
  std::vector<token_id> assistant_heading_;
  reply_cache notes_;
  std::optional<picture_input> picture_input_;
  decoded_picture_cache pictures_;
};

}  // namespace strata::detail::chat
