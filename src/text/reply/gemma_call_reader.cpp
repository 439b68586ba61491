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
  explicit gemma_call_reader(call_listener& listener) : listener_(listener) {}

  std::optional<leftover> push(char byte) override {
    if (brackets_.empty()) return read_name(byte);
    if (in_string_) {
      read_string(byte);
    } else if (repairer_.in_string()) {
      write({&byte, 1});
    } else if (byte == '<' || !tag_.empty()) {
      return read_tag(byte);
    } else if (!key_.empty() || (wants_key_ && starts_bare_key(byte))) {
      read_key(byte);
    } else {
      return read_punctuation(byte);
    }
    return std::nullopt;
  }

  std::string finish(bool /*whole*/) override {
    if (brackets_.empty()) return heading_;
    listener_.add_arguments(json_escaped(string_end_.release()));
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
      if (listener_.begin_call(std::string(trimmed(std::string_view(heading_).substr(prefix)))))
        return read_punctuation(byte);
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
      listener_.end_call(true);
      return leftover{};
    }
    if (!is_white_space(byte)) wants_key_ = brackets_.back() == '{' && (byte == '{' || byte == ',');
    return std::nullopt;
  }

  void read_key(char byte) {
    if (byte != ':') {
      key_ += byte;
      return;
    }
    write(json_quoted(trimmed(std::exchange(key_, {}))) + ':');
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
    listener_.add_arguments(repairer_.finish() + '"');
    return std::nullopt;
  }

  /// Such a string has no escapes to repair, so it bypasses the repairer.
  void read_string(char byte) {
    std::string passed;
    in_string_ = string_end_.push(byte, passed).empty();
    listener_.add_arguments(json_escaped(passed) + (in_string_ ? "" : "\""));
  }

  void write(std::string_view json) {
    for (const char byte : json) listener_.add_arguments(repairer_.push(byte));
  }

  void cut() {
    listener_.add_arguments(repairer_.finish() + key_);
    listener_.end_call(false);
  }

  call_listener& listener_;
  std::string heading_;   ///< `call:` and the name.
  std::string brackets_;  ///< The open brackets, innermost last. Empty until the call begins.
  std::string key_, tag_;
  bool wants_key_ = false;
  bool in_string_ = false;  ///< Between two quote tags.
  marker_search string_end_{{tags::quote}};
  json_repairer repairer_;
};

}  // namespace

std::unique_ptr<call_reader> make_gemma_call_reader(call_listener& listener) {
  return std::make_unique<gemma_call_reader>(listener);
}

}  // namespace strata::detail
