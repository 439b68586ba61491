// Reads GLM's tool calls: NAME<arg_key>KEY</arg_key><arg_value>VALUE</arg_value>, with any number of
// arguments. A value is raw text if it is a string, and JSON otherwise.

#include <utility>

#include "marker_search.hpp"
#include "raw_call_reader.hpp"
#include "tags.hpp"

namespace strata::detail {
namespace {

class key_value_call_reader final : public raw_call_reader {
 public:
  using raw_call_reader::raw_call_reader;

  std::optional<leftover> push(char byte) override {
    if (object_) return object_->push(byte);
    if (value_) return read_value(byte);
    switch (place_) {
      case place::name:
        return read_name(byte);
      case place::key:
        return read_key(byte);
      default:
        return read_between(byte);
    }
  }

  std::string finish(bool whole) override {
    if (object_) return object_->finish(whole);
    if (value_ && finish_value(whole)) return {};
    whole =
        whole && tags::call_end.starts_with(tag_) && (place_ == place::name || place_ == place::before_key);
    if (place_ == place::name && !(whole && begin_call())) return name_ + gap_ + tag_;
    call_.end(whole ? call_ending::unclosed : call_ending::broken);
    return {};
  }

 private:
  enum class place { name, before_key, key, before_value };

  /// Collects white space in `gap_`, and then a tag in `tag_`.
  void read_tag(char byte) { (tag_.empty() && is_white_space(byte) ? gap_ : tag_) += byte; }
  bool may_be_key_or_end() const { return tags::key.starts_with(tag_) || tags::call_end.starts_with(tag_); }
  bool is_key_or_end() const { return tag_ == tags::key || tag_ == tags::call_end; }
  bool begin_call() { return listener_.begin_call(std::string(trimmed(name_))); }

  std::optional<leftover> read_name(char byte) {
    if (tag_.empty() && byte == '{' && begin_call()) {  // The model wrote its arguments as one object.
      object_ = make_object_reader(listener_);
      return object_->push(byte);
    }
    if (gap_.empty() && tag_.empty() && byte != '<' && byte != '\n' && byte != '{') {
      name_ += byte;
      if (name_.size() <= longest_tool_name) return std::nullopt;
    } else {
      read_tag(byte);
      if (may_be_key_or_end() && !is_key_or_end()) return std::nullopt;
      if (is_key_or_end() && begin_call()) return follow_tag();
    }
    return leftover{name_ + gap_, tag_};
  }

  /// Goes on from a complete `<arg_key>` or `</tool_call>`.
  std::optional<leftover> follow_tag() {
    place_ = place::key;
    if (std::exchange(tag_, {}) == tags::key) return std::nullopt;
    call_.end(call_ending::closed);
    return leftover{};
  }

  std::optional<leftover> read_key(char byte) {
    const std::string_view found = key_end_.push(byte, key_);
    if (found == tags::value) begin_value();
    if (found == tags::key_end) place_ = place::before_value;
    return std::nullopt;
  }

  std::optional<leftover> read_between(char byte) {
    read_tag(byte);
    if (place_ == place::before_value) {
      if (tag_ == tags::value) begin_value();
      if (tags::value.starts_with(tag_)) return std::nullopt;
    } else if (may_be_key_or_end()) {
      return is_key_or_end() ? follow_tag() : std::nullopt;
    }
    call_.end(place_ == place::before_key ? call_ending::unclosed : call_ending::broken);
    return leftover{.again = tag_};
  }

  void begin_value() {
    value_.emplace(call_, call_syntax::key_value, std::string(trimmed(key_)));
    key_ = gap_ = tag_ = std::string();
    place_ = place::before_key;
  }

  place place_ = place::name;
  std::string name_, key_, gap_, tag_;
  marker_search key_end_{{tags::key_end, tags::value}};
  std::unique_ptr<call_reader> object_;
};

}  // namespace

std::unique_ptr<call_reader> make_key_value_call_reader(call_listener& listener) {
  return std::make_unique<key_value_call_reader>(listener);
}

}  // namespace strata::detail
