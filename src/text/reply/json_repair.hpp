#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "../grammar/json_text.hpp"
#include "backslashes.hpp"

namespace strata::detail {

/// Converts a model's almost-JSON to JSON, byte by byte. Valid JSON passes through unchanged. It repairs:
/// - Python's single quotes, raw strings, `True`, `False`, `None` and tuples;
/// - a key without quotes, and a trailing comma before a closing bracket;
/// - raw line breaks inside a string, and unpaired surrogates;
/// - a backslash that starts no valid escape, as in `\d` or `C:\users`, which is taken literally.
///
/// Such a backslash puts the string's other backslashes in doubt, and `find_escaping` judges them. Any other
/// error passes through, so validate the result.
class json_repairer {
 public:
  /// Consumes `byte` and returns the output that is now final, often just that byte. From its first
  /// backslash, a string is held back until it is clear whether its backslashes are escapes.
  std::string push(char byte);
  /// Ends the input, and returns any output that was still held back.
  std::string finish();

  bool in_string() const { return quote_ != 0; }
  /// How many brackets are open.
  std::size_t depth() const { return depth_; }

 private:
  void read_outside_string(char byte);
  void hold(char byte);
  void release();
  void read_in_string(char byte);
  void read_escape(char byte);
  void write_in_string(std::string_view json);
  void write_code_unit(const std::string& escape);
  void end_word();

  std::string out_;
  char quote_ = 0;  ///< The quote character that opened the current string, or 0 outside a string.
  std::optional<escaping> escaping_;  ///< Of the current string, once that is decided.
  std::string start_;                 ///< The raw string up to its first backslash.
  /// The raw string from its first backslash on, held back while `escaping_` is undecided.
  std::string held_;
  bool holds_open_escape_ = false;
  std::size_t depth_ = 0;
  std::string word_;            ///< A held-back word outside a string, which may be `True` or a key.
  std::string comma_;           ///< A held-back comma and the white space after it, in case it is trailing.
  std::string escape_;          ///< The unfinished escape sequence, including its backslash.
  std::string high_surrogate_;  ///< A `\u` high surrogate that awaits its low surrogate.
};

/// Runs `text` through a `json_repairer`. Returns an empty string if the result is still not valid JSON.
std::string repaired_json(std::string_view text);

/// Converts a list whose strings may lack quotes, such as `[red, blue]`, to JSON. Returns an empty string if
/// `text` is not such a list.
std::string list_of_words(std::string_view text);

}  // namespace strata::detail
