#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "call_reader.hpp"
#include "json_repair.hpp"
#include "marker_search.hpp"
#include "tags.hpp"

namespace strata::detail {

/// Splits a reply in Harmony, gpt-oss's format, into thinking, text and tool calls. Such a reply is a series
/// of messages, each `HEADER<|message|>BODY`, with `<|end|><|start|>assistant` between them. A header that
/// names a recipient makes the body a call's arguments. Otherwise the channel `analysis` is thinking, and any
/// other is text. The channel `final` is the last message, so markup that it quotes stays text.
class harmony_reader {
 public:
  /// `rules` must outlive the reader. `start` is `possible` if the reply begins with a header.
  harmony_reader(const call_rules& rules, thinking_state start);
  harmony_reader(const harmony_reader&) = delete;
  harmony_reader& operator=(const harmony_reader&) = delete;

  void push(char byte);
  void finish(bool whole);

  /// Removes and returns the pieces found so far.
  std::vector<reply_piece> take() { return std::exchange(pieces_, {}); }
  bool is_thinking() const { return !in_header_ && body_ == piece_kind::thinking; }
  bool is_in_header() const { return in_header_; }

 private:
  void read_header(char byte);
  void begin_message(std::string_view header);
  void split_header();
  void reject_header();
  void read_arguments(char byte);
  void end_call(call_ending how);
  void add_to_body(std::string_view text);

  const call_rules& rules_;
  std::vector<reply_piece> pieces_;
  bool in_header_;
  std::string header_;
  piece_kind body_;         ///< `thinking`, `text` or `arguments`.
  bool after_end_ = false;  ///< Whether `<|end|>` came before `header_`, as it does for all but the first.
  bool is_final_ = false;
  bool has_calls_ = false;
  bool after_call_ = false;
  bool starts_message_ = false;  ///< Nothing of the current body has been reported yet.
  std::optional<piece_kind>
      last_;  ///< What was reported last. Two messages of one kind get a blank line between.
  marker_search end_{{tags::end}};
  json_repairer repairer_;
  call_writer call_{pieces_};
};

}  // namespace strata::detail
