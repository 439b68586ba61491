#include <algorithm>
#include <utility>

#include "call_reader.hpp"
#include "json_repair.hpp"
#include "marker_search.hpp"
#include "tags.hpp"
#include "value_writer.hpp"

namespace strata::detail {
namespace {

/// Whether `text` is a tag of the form `opener` + name + `>`, or a prefix of one.
bool fits_named_tag(std::string_view text, std::string_view opener) {
  constexpr std::size_t longest_tag = 512;
  if (text.size() <= opener.size()) return opener.starts_with(text);
  return text.starts_with(opener) && text.size() <= longest_tag && text.back() != '\n';
}

std::string name_in(std::string_view tag, std::string_view opener) {
  return std::string(trimmed(tag.substr(opener.size(), tag.size() - opener.size() - 1)));
}

class tagged_call_reader final : public call_reader {
 public:
  tagged_call_reader(call_listener& listener, bool announced) : listener_(listener), announced_(announced) {}

  std::optional<leftover> push(char byte) override {
    if (!begun_) raw_ += byte;
    switch (place_) {
      case place::name:
        return read_name(byte);
      case place::between:
        return read_tag(byte);
      case place::json_arguments:
        return read_json_arguments(byte);
      case place::value:
        read_value(byte);
        return std::nullopt;
      default:
        return confirm_closer(byte);
    }
  }

  std::string finish(bool whole) override {
    if (!begun_) return raw_;
    if (place_ == place::value) add_to_value(closers_.release());
    if (place_ == place::json_arguments) listener_.add_arguments(repairer_.finish());
    if (place_ == place::after_closer && whole) value_.end();
    end_call(whole && place_ != place::value && place_ != place::json_arguments && !tag_.starts_with("<p"));
    return {};
  }

 private:
  enum class place { name, between, json_arguments, value, after_closer };

  std::optional<leftover> read_name(char byte) {
    tag_ += byte;
    if (!fits_named_tag(tag_, tags::function)) return no_call();
    if (byte != '>') return std::nullopt;
    name_ = name_in(std::exchange(tag_, {}), tags::function);
    place_ = place::between;
    if (announced_ && !begin_call()) return no_call();
    return std::nullopt;
  }

  std::optional<leftover> read_tag(char byte) {
    if (tag_.empty() && is_white_space(byte)) return std::nullopt;
    if (tag_.empty() && byte == '{' && begun_ && !has_parameters_) {
      place_ = place::json_arguments;
      return read_json_arguments(byte);
    }
    tag_ += byte;
    const bool closing = tags::function_end.starts_with(tag_);
    if (!closing && !fits_named_tag(tag_, tags::parameter)) return begun_ ? leave() : no_call();
    if (byte != '>') return std::nullopt;
    if (!begun_ && !begin_call()) return no_call();
    if (closing) return leave();
    const std::string key = name_in(std::exchange(tag_, {}), tags::parameter);
    listener_.add_arguments((std::exchange(has_parameters_, true) ? "," : "") + json_quoted(key) + ":");
    value_ = value_writer(listener_, listener_.kinds_of(key));
    value_started_ = false;
    place_ = place::value;
    return std::nullopt;
  }

  /// Some models generate one JSON object instead of `<parameter=...>` blocks. Its outer braces are dropped,
  /// because `begin_call` and `end_call` report the braces around the arguments.
  std::optional<leftover> read_json_arguments(char byte) {
    if (byte == '<' && !repairer_.in_string()) {
      end_call(false);
      return leftover{.again = "<"};
    }
    const bool opens = repairer_.depth() == 0;
    std::string json = repairer_.push(byte);
    if (repairer_.depth() == 0) {
      json.pop_back();
      has_parameters_ = true;
      place_ = place::between;
    }
    if (!opens) listener_.add_arguments(json);
    return std::nullopt;
  }

  /// The line break after `<parameter=...>` is not part of the value.
  void add_to_value(std::string_view text) {
    if (!text.empty() && !std::exchange(value_started_, true) && text.front() == '\n') text.remove_prefix(1);
    value_.add(text);
  }

  void read_value(char byte) {
    std::string passed;
    closer_ = closers_.push(byte, passed);
    add_to_value(passed);
    if (!closer_.empty()) place_ = place::after_closer;
  }

  /// Decides whether the closing tag just seen really ends the value. It does if more tool-call markup
  /// follows.
  std::optional<leftover> confirm_closer(char byte) {
    (tag_.empty() && is_white_space(byte) ? gap_ : tag_) += byte;
    std::span<const std::string_view> followers = tags::after_function_end;
    if (closer_.ends_with(tags::parameter_end)) followers = tags::after_parameter_end;
    const auto follower = std::find_if(followers.begin(), followers.end(),
                                       [&](std::string_view tag) { return tag.starts_with(tag_); });
    if (follower == followers.end()) {
      add_to_value(closer_);
      place_ = place::value;
      for (const char each : std::exchange(gap_, {}) + std::exchange(tag_, {})) read_value(each);
    } else if (*follower == tag_) {
      value_.end();
      gap_.clear();
      place_ = place::between;
      if (tag_ != tags::parameter) return leave();
    }
    return std::nullopt;
  }

  bool begin_call() {
    begun_ = listener_.begin_call(name_);
    if (begun_) listener_.add_arguments("{");
    return begun_;
  }

  void end_call(bool whole) {
    if (whole) listener_.add_arguments("}");
    listener_.end_call(whole);
  }

  /// Ends the call at `tag_`, which holds `</function>` or whatever came in its place. If that may be a
  /// parameter in a syntax that we cannot parse, the call is reported as cut.
  leftover leave() {
    const bool is_markup = tag_.starts_with("</") || tag_.starts_with("<t") || tag_.starts_with("<f");
    end_call(is_markup || (has_parameters_ && !tag_.starts_with('<')));
    return {.again = tag_ == tags::function_end ? "" : tag_};
  }

  leftover no_call() const { return {raw_.substr(0, raw_.size() - 1), {raw_.back()}}; }

  call_listener& listener_;
  bool announced_;
  bool begun_ = false;
  bool has_parameters_ = false;
  bool value_started_ = false;
  place place_ = place::name;
  std::string raw_;  ///< The bytes consumed before the call began, to be returned as text if it never does.
  std::string name_;
  std::string tag_;
  value_writer value_{listener_, json_kind::string};
  marker_search closers_{{tags::parameter_end, "\n</parameter>", tags::function_end, "\n</function>"}};
  json_repairer repairer_;
  std::string_view closer_;
  std::string gap_;  ///< The white space after `closer_`.
};

}  // namespace

std::unique_ptr<call_reader> make_tagged_call_reader(call_listener& listener, bool announced) {
  return std::make_unique<tagged_call_reader>(listener, announced);
}

}  // namespace strata::detail
