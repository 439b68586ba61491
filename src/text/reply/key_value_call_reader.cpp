// Reads GLM's tool calls: NAME<arg_key>KEY</arg_key><arg_value>VALUE</arg_value>, with any number of
// arguments. A value is raw text if it is a string, and JSON otherwise.

#include <utility>

#include "call_reader.hpp"
#include "marker_search.hpp"
#include "tags.hpp"
#include "value_writer.hpp"

namespace strata::detail {
namespace {

class key_value_call_reader final : public call_reader {
 public:
  explicit key_value_call_reader(call_listener& listener) : listener_(listener) {}

  std::optional<leftover> push(char byte) override {
    switch (place_) {
      case place::name:
        return read_name(byte);
      case place::key:
        read_key(byte);
        return std::nullopt;
      case place::before_value:
        return read_value_tag(byte);
      case place::value:
        read_value(byte);
        return std::nullopt;
      default:
        return confirm_closer(byte);
    }
  }

  std::string finish(bool whole) override {
    whole = whole && tags::call_end.starts_with(tag_);
    if (place_ == place::name) {
      const bool is_one_word = trimmed(name_).find(' ') == std::string_view::npos;
      if (!whole || !is_one_word || !begin_call()) return name_ + gap_ + tag_;
    }
    if (place_ == place::value) value_.add(value_end_.release());
    if (place_ == place::after_closer && whole) value_.end();
    end_call(whole && (place_ == place::name || place_ == place::after_closer));
    return {};
  }

 private:
  enum class place { name, key, before_value, value, after_closer };

  /// Collects white space in `gap_`, and then a tag in `tag_`.
  void read_tag(char byte) { (tag_.empty() && is_white_space(byte) ? gap_ : tag_) += byte; }
  bool may_be_key_or_end() const { return tags::key.starts_with(tag_) || tags::call_end.starts_with(tag_); }
  bool is_key_or_end() const { return tag_ == tags::key || tag_ == tags::call_end; }

  /// Goes on from a complete `<arg_key>` or `</tool_call>`.
  std::optional<leftover> follow_tag() {
    gap_.clear();
    place_ = place::key;
    if (std::exchange(tag_, {}) == tags::key) return std::nullopt;
    end_call(true);
    return leftover{};
  }

  std::optional<leftover> read_name(char byte) {
    if (gap_.empty() && tag_.empty() && byte != '<' && byte != '\n') {
      name_ += byte;
      if (name_.size() <= longest_tool_name) return std::nullopt;
    } else {
      read_tag(byte);
      if (may_be_key_or_end() && !is_key_or_end()) return std::nullopt;
      if (is_key_or_end() && begin_call()) return follow_tag();
    }
    return leftover{name_ + gap_, tag_};
  }

  void read_key(char byte) {
    if (key_end_.push(byte, key_).empty()) return;
    place_ = place::before_value;
  }

  std::optional<leftover> read_value_tag(char byte) {
    read_tag(byte);
    if (!tags::value.starts_with(tag_)) {
      end_call(false);
      return leftover{.again = tag_};
    }
    if (tag_ != tags::value) return std::nullopt;
    const std::string key(trimmed(key_));
    listener_.add_arguments((std::exchange(has_arguments_, true) ? "," : "") + json_quoted(key) + ":");
    value_ = value_writer(listener_, listener_.kinds_of(key));
    key_ = gap_ = tag_ = std::string();
    place_ = place::value;
    return std::nullopt;
  }

  void read_value(char byte) {
    std::string passed;
    if (!value_end_.push(byte, passed).empty()) place_ = place::after_closer;
    value_.add(passed);
  }

  /// A value may contain `</arg_value>` as text, so that tag ends it only if more of the call's markup
  /// follows.
  std::optional<leftover> confirm_closer(char byte) {
    read_tag(byte);
    if (is_key_or_end()) {
      value_.end();
      return follow_tag();
    }
    if (may_be_key_or_end()) return std::nullopt;
    value_.add(tags::value_end);
    place_ = place::value;
    for (const char each : std::exchange(gap_, {}) + std::exchange(tag_, {})) read_value(each);
    return std::nullopt;
  }

  bool begin_call() {
    if (!listener_.begin_call(std::string(trimmed(name_)))) return false;
    listener_.add_arguments("{");
    return true;
  }

  void end_call(bool whole) {
    if (whole) listener_.add_arguments("}");
    listener_.end_call(whole);
  }

  call_listener& listener_;
  place place_ = place::name;
  std::string name_, key_, gap_, tag_;
  bool has_arguments_ = false;
  value_writer value_{listener_, json_kind::string};
  marker_search key_end_{{tags::key_end}}, value_end_{{tags::value_end}};
};

}  // namespace

std::unique_ptr<call_reader> make_key_value_call_reader(call_listener& listener) {
  return std::make_unique<key_value_call_reader>(listener);
}

}  // namespace strata::detail
