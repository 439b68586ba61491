// Reads Gemma's tool calls: call:NAME{key:VALUE,key:VALUE}. The arguments differ from JSON in that keys are
// bare, and a string stands unescaped between two <|"|> tags. The reader turns those two into JSON, and
// leaves the rest to `json_repairer`, which also accepts ordinary quotes and the `None` that Gemma's template
// prints.

#include <utility>

#include "call_reader.hpp"
#include "json_repair.hpp"
#include "marker_search.hpp"
#include "tags.hpp"

namespace strata::detail {
namespace {

class gemma_call_reader final : public call_reader {
 public:
  gemma_call_reader(call_listener& listener, bool begun) : call_reader(listener), begun_(begun) {}

  std::optional<leftover> push(char byte) override {
    if (!begun_) return read_name(byte);
    if (!key_.empty() && read_key(byte)) return std::nullopt;
    if (in_string_) {
      read_string(byte);
    } else if (repairer_.in_string()) {
      write({&byte, 1});
    } else if (byte == '<' || !tag_.empty()) {
      return read_tag(byte);
    } else if (wants_key_ && starts_bare_key(byte)) {
      key_ = byte;
    } else {
      return read_punctuation(byte);
    }
    return std::nullopt;
  }

  std::string finish(bool /*whole*/) override {
    if (!begun_) return heading_;
    call_.add(json_escaped(string_end_.release()));
    cut();
    return {};
  }

 private:
  static bool starts_bare_key(char byte) {
    return !is_white_space(byte) && byte != '}' && byte != '"' && byte != '\'';
  }

  std::optional<leftover> read_name(char byte) {
    const std::size_t prefix = tags::call_name.size();
    if (heading_.size() >= prefix && byte == '{') {
      begun_ = listener_.begin_call(std::string(trimmed(std::string_view(heading_).substr(prefix))));
      if (begun_) return read_punctuation(byte);
    } else if (heading_.size() < prefix ? byte == tags::call_name[heading_.size()]
                                        : byte != '<' && heading_.size() < longest_tool_name) {
      heading_ += byte;
      return std::nullopt;
    }
    return leftover{heading_, {byte}};
  }

  std::optional<leftover> read_punctuation(char byte) {
    write({&byte, 1});
    if (byte == '{' || byte == '[') brackets_ += byte;
    if (byte == '}' || byte == ']') brackets_.pop_back();
    if (brackets_.empty()) {
      call_.end(call_ending::closed);
      return leftover{};
    }
    if (!is_white_space(byte)) wants_key_ = brackets_.back() == '{' && (byte == '{' || byte == ',');
    return std::nullopt;
  }

  /// A bare key may contain colons, as `xml:lang` does, so it ends at the last colon before its value's first
  /// quote, bracket or comma. Returns false if `byte` is no part of the key.
  bool read_key(char byte) {
    const bool may_end = colon_ != std::string::npos;
    if (byte != '<' && !(may_end && std::string_view(R"({}[],"')").find(byte) != std::string_view::npos)) {
      if (byte == ':') colon_ = key_.size();
      key_ += byte;
      return true;
    }
    if (may_end) end_key();
    return false;
  }

  void end_key() {
    const std::string text = std::exchange(key_, {});
    const auto key_before = [&](std::size_t colon) { return std::string(trimmed(text.substr(0, colon))); };
    std::size_t colon = std::exchange(colon_, std::string::npos);
    // In `time:12:30` the second colon belongs to the value, if the tool has a parameter `time`.
    const std::size_t first = text.find(':');
    if (brackets_.size() == 1 && !call_.declares(key_before(colon)) && call_.declares(key_before(first)))
      colon = first;
    write(json_quoted(key_before(colon)) + text.substr(colon));
    wants_key_ = false;
  }

  std::optional<leftover> read_tag(char byte) {
    tag_ += byte;
    if (!key_.empty() || !tags::quote.starts_with(tag_)) {
      cut();
      return leftover{.again = tag_};
    }
    if (tag_ != tags::quote) return std::nullopt;
    tag_.clear();
    in_string_ = true;
    wants_key_ = false;
    call_.add(repairer_.finish() + '"');
    return std::nullopt;
  }

  /// Such a string has no escapes to repair, so it bypasses the repairer.
  void read_string(char byte) {
    std::string passed;
    in_string_ = string_end_.push(byte, passed).empty();
    call_.add(json_escaped(passed) + (in_string_ ? "" : "\""));
    for (const char each : passed) {
      std::string unused;
      if (!quoted_call_.push(each, unused).empty()) quoted_ = quoted_part::name;
      if (quoted_ == quoted_part::name && each == '{') quoted_ = quoted_part::arguments;
      last_in_string_ = each;
    }
    // This tag opens a string of the quoted call, which the syntax has no way to tell from the real one's
    // end.
    if (!in_string_ && std::exchange(quoted_, quoted_part::none) == quoted_part::arguments &&
        (last_in_string_ == ':' || last_in_string_ == '['))
      call_.doubt();
  }

  void write(std::string_view json) {
    for (const char byte : json) call_.add(repairer_.push(byte));
  }

  void cut() {
    if (colon_ != std::string::npos) end_key();
    call_.add(repairer_.finish() + key_);
    call_.end(call_ending::broken);
  }

  bool begun_;
  std::string heading_;   ///< `call:` and the name.
  std::string brackets_;  ///< The open brackets, innermost last.
  std::string key_, tag_;
  std::size_t colon_ = std::string::npos;  ///< Where the last colon in `key_` is.
  bool wants_key_ = false;
  bool in_string_ = false;  ///< Between two quote tags.
  marker_search string_end_{{tags::quote}};
  marker_search quoted_call_{{"<|tool_call>call:"}};
  /// How much of another call the current string contains.
  enum class quoted_part { none, name, arguments } quoted_ = quoted_part::none;
  char last_in_string_ = 0;
  json_repairer repairer_;
};

}  // namespace

std::unique_ptr<call_reader> make_gemma_call_reader(call_listener& listener) {
  return std::make_unique<gemma_call_reader>(listener, false);
}

std::unique_ptr<call_reader> make_object_reader(call_listener& listener) {
  return std::make_unique<gemma_call_reader>(listener, true);
}

}  // namespace strata::detail
