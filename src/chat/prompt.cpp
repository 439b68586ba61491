#include "strata/chat/prompt.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "continuation.hpp"
#include "json_forms.hpp"
#include "strata/chat/pictures.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/strings.hpp"
#include "turns.hpp"

// The reply cache has three kinds of entries, whose keys are all digests:
// - a set of tool names maps to the order in which those tools were first seen;
// - a reply's record is stored under a digest of itself and its context;
// - a conversation that ends in a reply, with an optional hint, maps to the key of that reply's record.
// The hint, a call's id or the thinking, tells apart replies that have the same text but different thinking.
// Each record names the one before it, so only a conversation's last reply can be ambiguous.

namespace strata::detail::chat {
namespace {

using token_span = std::span<const token_id>;

void append(std::vector<token_id>& tokens, token_span more) {
  tokens.insert(tokens.end(), more.begin(), more.end());
}

/// Whether a rendered turn has thinking between its tags.
bool shows_thinking(std::string_view turn, const reply_markup& markup) {
  const std::size_t open = turn.find(markup.think);
  if (open == std::string_view::npos) return false;
  turn = trimmed(turn.substr(open + markup.think.size()));
  const std::size_t close = turn.find(markup.think_end);
  return close != 0 && close != std::string_view::npos;
}

std::size_t common_length(token_span a, token_span b) {
  return std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin();
}

/// Extends a conversation's digest with a message. It hashes only the parts that clients reliably resend
/// unchanged, and so not the thinking or the calls' ids.
std::string digest_after(const std::string& context, const message& next) {
  std::string digest = digest_of({context, std::to_string(static_cast<int>(next.from)), trimmed(next.text)});
  // An assistant's name is left out, because a client can add it only after the reply was generated.
  if (!next.name.empty() && next.from != role::assistant) digest = digest_of({digest, next.name});
  for (const tool_call& call : next.calls) digest = digest_of({digest, call.name, canonical_arguments(call)});
  for (const picture& shown : next.pictures) digest = digest_of({digest, shown.file});
  return digest;
}

/// The keys under which a reply may be cached, the most specific first.
std::vector<std::string> keys_of(const std::string& digest, const message& reply) {
  std::vector<std::string> keys;
  if (!reply.calls.empty()) keys.push_back(digest_of({digest, "call", reply.calls.front().id}));
  if (!reply.reasoning.empty()) keys.push_back(digest_of({digest, "reasoning", trimmed(reply.reasoning)}));
  keys.push_back(digest);
  return keys;
}

/// The reply cache's file. Each combination of model, vocabulary and template has its own.
std::filesystem::path notes_file(const std::filesystem::path& folder, const tokenizer& vocabulary,
                                 const chat_template& layout, std::string_view model) {
  if (folder.empty()) return {};
  std::string pieces(model);
  for (std::size_t token = 0; token < vocabulary.size(); ++token)
    (pieces += vocabulary.piece(static_cast<token_id>(token))) += '\n';
  return folder / fmt::format("replies-{:.16}.notes", digest_of({pieces, layout.source()}));
}

/// Removes and returns the last message if the reply is to continue it. Call this before `normalised`, which
/// would split the message's thinking from its text.
std::optional<message> take_unfinished_reply(conversation& talk) {
  std::vector<message>& messages = talk.messages;
  while (!messages.empty() && messages.back().from == role::system && trimmed(messages.back().text).empty())
    messages.pop_back();
  if (!talk.is_continued()) return std::nullopt;
  message last = std::move(messages.back());
  messages.pop_back();
  return last;
}

/// Moves the reasoning effort from the system prompt to the aside. The template is given "medium", for which
/// templates add no words.
void move_level_to_aside(conversation& talk) {
  const effort level = talk.level.value_or(effort::high);
  talk.level = effort::medium;
  if (level == effort::medium || talk.thinking == false) return;
  append_line(talk.aside, level == effort::low ? "Reasoning effort is set to low. Think briefly."
                                               : "Reasoning effort is set to high. Think carefully.");
}

/// Stands for a picture's pad token while the cached replies are restored, because a reply may contain that
/// token too.
constexpr token_id picture_slot = -1;

/// Replaces each `picture_slot` by its picture's run of pad tokens.
void fill_picture_slots(prompt& made, std::span<const std::shared_ptr<const image>> pictures, token_id pad) {
  made.images = place_pictures(made.tokens, picture_slot, pictures);
  std::ranges::replace(made.tokens, picture_slot, pad);
  for (const auto& [position, shown] : made.images)
    for (int& boundary : made.boundaries)
      if (boundary > position) boundary += shown->tokens() - 1;
}

}  // namespace

struct prompt_builder::recalled : reply_record {};

std::vector<token_id> raw_prompt(std::string_view text, const tokenizer& vocabulary) {
  std::vector<token_id> tokens = vocabulary.encode(text);
  if (const auto bos = vocabulary.bos(); bos && (tokens.empty() || tokens.front() != *bos))
    tokens.insert(tokens.begin(), *bos);
  return tokens;
}

prompt_builder::prompt_builder(tokenizer vocabulary, chat_template layout,
                               const std::filesystem::path& folder, reply_cache::warning_handler warn,
                               std::string_view model, std::optional<picture_input> pictures)
    : vocabulary_(std::move(vocabulary)),
      layout_(std::move(layout)),
      format_(find_reply_format(layout_)),
      assistant_heading_(find_assistant_heading()),
      notes_(memory_bytes, notes_file(folder, vocabulary_, layout_, model), std::move(warn)),
      picture_input_(pictures),
      pictures_(pictures.value_or(picture_input{}).budget) {}

prompt prompt_builder::build(conversation talk, const std::string& scope, const retention& kept) {
  notes_.save();
  check_pictures(talk);
  const message begun = take_unfinished_reply(talk).value_or(message{});
  const bool is_begun = !begun.text.empty() || !begun.reasoning.empty();
  talk.messages = normalised(std::move(talk.messages));
  if (talk.messages.empty() && is_begun) talk.messages.push_back({role::user});
  if (talk.messages.empty()) fail<usage_error>("the conversation has no messages; send at least one");
  reply_place place{.context = scope, .kept = kept};
  order_tools(talk.tools, place);
  if (talk.level_at_end && format_.thinks) move_level_to_aside(talk);
  const std::vector<recalled> replies = recall(talk, place);
  // The aside normally goes before the heading of the assistant's turn. That needs there to be one.
  if (!talk.aside.empty()) {
    if (!format_.markup().results_end_turn && talk.messages.back().from == role::tool) {
      append_line(talk.messages.back().text, tagged_instruction(std::exchange(talk.aside, {})));
    } else if (assistant_heading_.empty()) {
      talk.messages.push_back({role::user, std::exchange(talk.aside, {})});
    }
  }
  prompt made{encode(talk)};
  made.boundaries = turn_ends(made.tokens, vocabulary_);
  const std::vector<std::string_view> files = picture_files(talk.messages);
  const bool has_pictures = picture_input_ && !files.empty();
  if (has_pictures) std::ranges::replace(made.tokens, picture_input_->pad_token, picture_slot);
  restore(made, talk, replies);
  if (has_pictures)
    fill_picture_slots(made, pictures_.read(files, scope, kept.labels), picture_input_->pad_token);

  const int messages_end = made.boundaries.empty() ? 0 : made.boundaries.back();
  if (!talk.aside.empty()) {
    const std::vector<token_id> aside = encode_aside(talk.aside);
    made.tokens.insert(made.tokens.begin() + messages_end, aside.begin(), aside.end());
  }
  made.syntax = format_.calls;
  made.thinking = thinking_after(made.tokens, format_, vocabulary_);
  if (is_begun) {
    continue_reply(made, begun, format_, vocabulary_);
  } else if (!assistant_heading_.empty()) {
    place.opening.assign(made.tokens.begin() + messages_end, made.tokens.end());
    made.place = std::move(place);
  }
  made.thinking_is_off = format_.thinks && made.thinking == thinking_state::closed;
  return made;
}

void prompt_builder::remember(const reply_place& place, const message& said, token_span tokens) {
  reply_record record{place.message, place.earlier, std::string(trimmed(said.reasoning)), place.opening};
  append(record.tokens, tokens);
  std::string digest;
  try {
    digest = digest_after(place.context, said);
  } catch (const usage_error&) {
    return;  // A request that resent this reply would be refused, so there is no point in caching it.
  }
  std::string note = note_of(record);
  const std::string name = digest_of({place.context, note});
  notes_.put(name, std::move(note), place.kept);
  for (const std::string& key : keys_of(digest, said)) notes_.put(key, name, place.kept);
}

bool prompt_builder::forget(std::uint64_t label) {
  pictures_.erase_labelled(label);
  return notes_.erase_labelled(label);
}

void prompt_builder::check_pictures(const conversation& talk) const {
  for (const message& turn : talk.messages) {
    if (turn.pictures.empty()) continue;
    if (!picture_input_) refuse_pictures();
    if (turn.from == role::system || turn.from == role::assistant)
      fail<usage_error>("{} message cannot hold a picture; put it in a user's message",
                        turn.from == role::system ? "a system" : "an assistant's");
  }
}

void prompt_builder::order_tools(std::vector<tool>& tools, const reply_place& place) {
  if (tools.size() < 2) return;
  std::multimap<std::string, tool> by_name;
  std::string order;
  for (tool& offered : tools) {
    std::string name = digest_of({offered.name});
    order += name;
    by_name.emplace(std::move(name), std::move(offered));
  }
  const std::size_t width = order.size() / tools.size();
  std::string key = "tools" + place.context;
  for (const auto& [name, offered] : by_name) key = digest_of({key, name});
  if (const reply_cache::note first_seen = notes_.find(key)) {
    order = *first_seen;
  } else {
    notes_.put(key, order, place.kept);
  }
  tools.clear();
  for (std::size_t at = 0; at < order.size(); at += width)
    if (auto found = by_name.extract(order.substr(at, width))) tools.push_back(std::move(found.mapped()));
  for (auto& [name, offered] : by_name) tools.push_back(std::move(offered));
}

/// Looks up the conversation's replies in the reply cache, restores the thinking that the client dropped, and
/// fills in `next`. Returns their records, the last reply first.
std::vector<prompt_builder::recalled> prompt_builder::recall(conversation& talk, reply_place& next) {
  // Thinking that must not last stays out of a prompt whose KV cache may be saved.
  const auto find = [&](const std::string& key) {
    return notes_.find(key, notes_.has_file() && next.kept.lasting);
  };
  for (const tool& offered : talk.tools) next.context = digest_of({next.context, offered.name});
  for (const message& turn : talk.messages) {
    next.context = digest_after(next.context, turn);
    if (turn.from != role::assistant) continue;
    for (const std::string& key : keys_of(next.context, turn)) {
      const reply_cache::note name = find(key);
      if (!name) continue;
      next.earlier = *name;
      break;
    }
  }
  next.message = talk.messages.size();

  std::vector<recalled> replies;
  std::size_t before = talk.messages.size();
  for (reply_cache::note note = find(next.earlier); note;) {
    std::optional<reply_record> record = record_in(*note);
    if (!record || record->message >= before) break;
    before = record->message;
    note = find(record->earlier);
    std::string& reasoning = talk.messages[before].reasoning;
    if (trimmed(reasoning).empty()) reasoning = record->reasoning;
    if (trimmed(reasoning) == record->reasoning) replies.push_back({std::move(*record)});
  }
  return replies;
}

std::vector<token_id> prompt_builder::encode(const conversation& talk) const {
  return encode_conversation(talk, layout_, format_);
}

/// The tokens of a user turn with this text, as it appears in mid-conversation, including its end-of-turn
/// token.
std::vector<token_id> prompt_builder::encode_aside(const std::string& text) const {
  std::vector<token_id> tokens = encode({{{role::user, "a"}, {role::assistant, "b"}, {role::user, text}}});
  const std::vector<int> ends = turn_ends(tokens, vocabulary_);
  return {tokens.begin() + ends[ends.size() - 2], tokens.begin() + ends.back()};
}

std::vector<token_id> prompt_builder::find_assistant_heading() const {
  std::vector<token_id> tokens;
  try {
    tokens = encode({{{role::user, "a"}, {role::assistant, "b"}, {role::user, "c"}}});
  } catch (const usage_error&) {
    return {};  // The template's error will be reported when a request uses it.
  }
  const std::vector<prompt_turn> turns = split_turns(tokens, vocabulary_);
  if (turns.size() < 4) return {};
  const auto last = turns.rbegin();
  const token_span opening = last[0].body, users = last[1].body, assistants = last[2].body;
  const std::size_t length = common_length(opening, users) + 1;
  if (common_length(opening, assistants) < length) return {};
  return {opening.begin(), opening.begin() + static_cast<std::ptrdiff_t>(length)};
}

/// Replaces the template's tokens for each cached reply with the tokens that the model generated.
void prompt_builder::restore(prompt& made, const conversation& talk,
                             std::span<const recalled> replies) const {
  if (replies.empty()) return;
  std::vector<prompt_turn> turns = split_turns(made.tokens, vocabulary_);
  const std::vector<std::size_t> written =
      gather_replies(turns, assistant_heading_, format_.markup(), vocabulary_);
  std::map<std::size_t, std::size_t> rank_of_message;
  for (std::size_t at = 0; at < talk.messages.size(); ++at)
    if (talk.messages[at].from == role::assistant) rank_of_message.emplace(at, rank_of_message.size());
  if (written.size() != rank_of_message.size()) return;  // The template merges or adds turns.

  const bool preserves = preserves_thinking(talk);
  for (const recalled& reply : replies) {
    const auto rank = rank_of_message.find(reply.message);
    if (rank == rank_of_message.end()) continue;
    token_span& turn = turns[written[rank->second]].body;
    const std::string& name = talk.messages[reply.message].name;
    // The cached tokens lack a name that the client added later, so keep the template's.
    if (!name.empty() && vocabulary_.decode(turn).find(name) != std::string::npos) continue;
    // If the template drops old thinking, leave it dropped, because the model was trained that way.
    if (preserves || reply.reasoning.empty() || shows_thinking(vocabulary_.decode(turn), format_.markup()))
      turn = reply.tokens;
  }

  prompt restored;
  for (const auto& [body, closer] : turns) {
    append(restored.tokens, body);
    append(restored.tokens, closer);
    restored.boundaries.push_back(static_cast<int>(restored.tokens.size()));
  }
  restored.boundaries.pop_back();
  made.tokens = std::move(restored.tokens);
  made.boundaries = std::move(restored.boundaries);
}

}  // namespace strata::detail::chat
