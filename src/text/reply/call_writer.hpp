#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "call_rules.hpp"
#include "strata/text/reply_parser.hpp"

namespace strata::detail {

using piece_kind = reply_piece::kind;

/// Appends `text` as a piece of kind `what`, merging it into the last piece if that has the same kind. Empty
/// text adds nothing.
inline void append(std::vector<reply_piece>& pieces, piece_kind what, std::string_view text) {
  if (text.empty()) return;
  if (pieces.empty() || pieces.back().what != what) pieces.push_back({what, ""});
  pieces.back().text += text;
}

/// How the text of a tool call came to an end.
enum class call_ending {
  closed,    ///< With its closing markup.
  unclosed,  ///< Between two arguments, so the model may have meant to write more of them.
  broken,    ///< Inside an argument, or at the token limit.
};

/// Reports tool calls as pieces, whatever their syntax. It holds each call to its tool's schema: it converts
/// values of the wrong type, and reports a call that has lost its arguments as cut.
class call_writer {
 public:
  /// `pieces` must outlive the writer.
  explicit call_writer(std::vector<reply_piece>& pieces) : pieces_(&pieces) {}

  /// `tool` is null if the model made up the name.
  void begin(const std::string& name, const call_rules::tool* tool);
  /// Adds the next fragment of the arguments' JSON object, or of the value that follows `add_key`.
  void add(std::string_view json);
  /// Begins another argument, even if the object has been closed. `end` then closes it.
  void add_key(const std::string& key);
  /// Marks the call as cut however it ends, because a value may not be what the model meant.
  void doubt() { is_in_doubt_ = true; }
  void end(call_ending how);

  /// Whether the grammar has enforced the call's syntax, so that nothing in it is a slip to be repaired.
  bool is_strict() const { return tool_ != nullptr && tool_->strict; }
  bool declares(const std::string& key) const {
    return tool_ != nullptr && tool_->parameters.named.contains(key);
  }
  bool has_given(const std::string& key) const { return given_.contains(key); }
  /// Whether the tool has this parameter, and the call has not given it yet.
  bool awaits(const std::string& key) const { return declares(key) && !has_given(key); }
  json_kinds kinds_of(const std::string& key) const;

 private:
  /// A value is held back if its first byte does not show that it has an allowed type.
  enum class place { key, before_value, value, held_value };

  void read(char byte);
  void end_value();
  bool has_enough_arguments(call_ending how) const;
  void report(std::size_t from);

  std::vector<reply_piece>* pieces_;
  const call_rules::tool* tool_ = nullptr;
  std::string arguments_;  ///< The JSON that has been reported.
  std::set<std::string> given_;
  json_scanner scanner_;
  place place_ = place::key;
  std::string held_;      ///< The key or the held-back value that is being read.
  json_kinds kinds_ = 0;  ///< What the schema allows for the current value.
  bool is_in_doubt_ = false;
  bool lacks_brace_ = false;  ///< The closing brace waits for `end`, since more arguments may follow.
};

}  // namespace strata::detail
