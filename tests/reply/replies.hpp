#pragma once

// Helpers shared by the tests and fuzzers of the reply parser and the constraints.

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "../../src/text/unicode.hpp"
#include "strata/gguf/metadata.hpp"
#include "strata/text/reply_constraint.hpp"
#include "strata/text/reply_parser.hpp"

namespace strata::test {

/// Builds a small vocabulary. Token `n` is byte `n` for n < 256. Then come words that cross several grammar
/// rules or end inside a character, the thinking and tool-call tags, `<|im_start|>`, the stop token
/// `<|im_end|>`, and padding.
inline tokenizer make_reply_vocabulary() {
  std::vector<std::string> letters(256);  // GPT-2's alphabet
  for (int byte = 0, unprintable = 256; byte < 256; ++byte) {
    const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    letters[byte] = detail::to_utf8(printable ? byte : unprintable++);
  }
  std::vector<std::string> tokens = letters;
  for (const std::string_view word : {"{\"",
                                      "\":",
                                      "\": \"",
                                      "\",",
                                      "\", \"",
                                      "\"}",
                                      "\"]",
                                      "}}",
                                      "}]",
                                      "],",
                                      "[{",
                                      "null",
                                      "true",
                                      "10",
                                      "10",
                                      "0.",
                                      "\\n",
                                      "\\u00",
                                      "\n\n",
                                      "  ",
                                      "é",
                                      "\xE6\xB5",
                                      "\xB7\"",
                                      "\xF0\x9F\x99",
                                      ">\n",
                                      "</",
                                      "</parameter>",
                                      "\n</parameter>",
                                      "\n</parameter>\n",
                                      "\n</parameter>\n<",
                                      "</function>",
                                      "parameter=",
                                      "nk>\n{",
                                      "\"z\":",
                                      "z:",
                                      ",z:"}) {
    tokens.emplace_back();
    for (const char byte : word) tokens.back() += letters[static_cast<unsigned char>(byte)];
  }
  std::vector<std::int64_t> types(tokens.size(), 1);
  tokens.insert(tokens.end(),
                {"<think>", "</think>", "<tool_call>", "</tool_call>", "<|tool_call|>", "<|python_tag|>",
                 "</arg_value>", R"(<|"|>)", "<|im_start|>", "<|im_end|>", "[PAD]"});
  types.insert(types.end(), {4, 4, 4, 4, 3, 3, 3, 3, 3, 3, 5});
  return tokenizer(detail::metadata("replies.gguf", {{"tokenizer.ggml.model", std::string("gpt2")},
                                                     {"tokenizer.ggml.pre", std::string("gpt-2")},
                                                     {"tokenizer.ggml.tokens", tokens},
                                                     {"tokenizer.ggml.token_type", types},
                                                     {"tokenizer.ggml.merges", std::vector<std::string>()}}));
}

inline const tokenizer& reply_vocabulary() {
  static const tokenizer vocabulary = make_reply_vocabulary();
  return vocabulary;
}

inline const detail::constraint_factory& reply_constraints() {
  static const detail::constraint_factory maker(reply_vocabulary());
  return maker;
}

inline token_id stop_token() { return reply_vocabulary().stop_tokens().front(); }

inline std::vector<token_id> byte_tokens(std::string_view text) {
  std::vector<token_id> tokens;
  for (const char byte : text) tokens.push_back(static_cast<unsigned char>(byte));
  return tokens;
}

/// Tokenizes `text` greedily, always taking the longest token that matches.
inline std::vector<token_id> long_tokens(std::string_view text) {
  const tokenizer& vocabulary = reply_vocabulary();
  std::vector<token_id> tokens;
  for (; !text.empty(); text.remove_prefix(vocabulary.piece(tokens.back()).size())) {
    token_id best = static_cast<unsigned char>(text.front());
    for (token_id token = 256; token < stop_token(); ++token) {
      const std::string_view piece = vocabulary.piece(token);
      if (piece.size() > vocabulary.piece(best).size() && text.starts_with(piece)) best = token;
    }
    tokens.push_back(best);
  }
  return tokens;
}

/// Parses a whole reply, and returns its pieces with adjacent ones of the same kind joined.
inline std::vector<detail::reply_piece> read_reply(detail::reply_parser& parser,
                                                   const std::vector<token_id>& tokens, bool whole = true) {
  std::vector<detail::reply_piece> joined;
  const auto add = [&](const std::vector<detail::reply_piece>& pieces) {
    for (const detail::reply_piece& piece : pieces) {
      if (joined.empty() || joined.back().what != piece.what) joined.push_back({piece.what, ""});
      joined.back().text += piece.text;
    }
  };
  for (const token_id token : tokens) add(parser.push(token));
  add(parser.finish(whole));
  return joined;
}

inline std::vector<detail::reply_piece> read_reply(const detail::reply_rules& rules,
                                                   const std::vector<token_id>& tokens, bool whole = true) {
  detail::reply_parser parser(reply_vocabulary(), rules);
  return read_reply(parser, tokens, whole);
}

/// Formats pieces for comparison: thinking as `(...)`, a call as `[name arguments]`, and a cut call as `[name
/// arguments CUT`.
inline std::string shown(const std::vector<detail::reply_piece>& pieces) {
  static const std::array<std::string, 6> before = {"(", "", "[", "", "]", " CUT"};
  static const std::array<std::string, 6> after = {")", "", " ", "", "", ""};
  std::string text;
  for (const auto& [what, part] : pieces) {
    text += before.at(static_cast<std::size_t>(what)) + part + after.at(static_cast<std::size_t>(what));
  }
  return text;
}

/// Whether the pieces are valid UTF-8, in an order that `reply_piece` allows.
inline bool is_well_formed(const std::vector<detail::reply_piece>& pieces, detail::call_syntax syntax = {}) {
  using kind = detail::reply_piece::kind;
  bool in_call = false;
  for (const auto& [what, text] : pieces) {
    const bool ends_call = what == kind::call_ended || what == kind::call_cut;
    if (in_call != (ends_call || what == kind::arguments) || text.empty() != ends_call) return false;
    if (detail::valid_prefix(text) != text.size()) return false;
    const bool may_think_again =
        syntax == detail::call_syntax::harmony || syntax == detail::call_syntax::gemma;
    if (what == kind::thinking && !may_think_again && &text != &pieces.front().text) return false;
    in_call = what == kind::call_begun || what == kind::arguments;
  }
  return !in_call;
}

/// Whether the constraint allows `tokens`, followed by the stop token.
inline bool admits(detail::token_constraint& constraint, const std::vector<token_id>& tokens) {
  for (const token_id token : tokens) {
    if (!constraint.allows(token)) return false;
    constraint.accept(token);
  }
  return constraint.allows(stop_token());
}

/// Returns the tokens that may come next, or none if `restrict` and `allows` disagree. Either way, an empty
/// result means that the constraint broke its contract.
inline std::vector<token_id> allowed_tokens(detail::token_constraint& constraint) {
  std::vector<std::uint8_t> mask(reply_vocabulary().size(), 1);
  constraint.restrict(mask);
  std::vector<token_id> allowed;
  for (token_id token = 0; token < std::ssize(mask); ++token) {
    if (constraint.allows(token) != (mask[token] != 0)) return {};
    if (mask[token] != 0) allowed.push_back(token);
  }
  return allowed;
}

}  // namespace strata::test
