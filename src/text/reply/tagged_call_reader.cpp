// Reads Qwen's tagged calls: <function=NAME><parameter=KEY>VALUE</parameter></function>, with any number of
// parameters.

#include <utility>

#include "json_repair.hpp"
#include "raw_call_reader.hpp"
#include "tags.hpp"

namespace strata::detail {
namespace {

class tagged_call_reader final : public raw_call_reader {
 public:
  tagged_call_reader(call_listener& listener, bool announced)
      : raw_call_reader(listener), announced_(announced) {}

  std::optional<leftover> push(char byte) override {
    if (value_) return read_value(byte);
    if (!begun_) raw_ += byte;
    if (repairer_.depth() > 0) return read_json_arguments(byte);
    return name_ ? read_tag(byte) : read_name(byte);
  }

  std::string finish(bool whole) override {
    if (!begun_) return raw_;
    if (value_ && finish_value(whole)) return {};
    call_.add(repairer_.finish());
    call_.end(whole && (tag_.size() < 2 || tag_.starts_with("</")) ? call_ending::unclosed
                                                                   : call_ending::broken);
    return {};
  }

 private:
  std::optional<leftover> read_name(char byte) {
    const bool fits =
        raw_.size() <= tags::function.size() ? tags::function.starts_with(raw_) : !interrupts_tag(raw_, byte);
    if (!fits) return no_call(1);
    if (byte != '>') return std::nullopt;
    name_ = name_in(raw_);
    if (announced_ && !begin_call()) return no_call(1);
    return std::nullopt;
  }

  std::optional<leftover> read_tag(char byte) {
    if (tag_.empty() && is_white_space(byte)) return std::nullopt;
    if (tag_.empty() && byte == '{' && begun_ && !has_arguments_) return read_json_arguments(byte);
    const bool goes_on = tag_.empty() ? byte == '<' : !interrupts_tag(tag_, byte);
    tag_ += byte;
    if (goes_on && byte != '>') return std::nullopt;
    const bool opens_value = goes_on && tag_.starts_with(tags::parameter);
    if (!begun_ && !((opens_value || tag_ == tags::function_end) && begin_call()))
      return no_call(tag_.size());
    if (!opens_value) return leave();
    has_arguments_ = true;
    value_.emplace(call_, call_syntax::tagged_parameters, name_in(std::exchange(tag_, {})));
    return std::nullopt;
  }

  /// Some models generate one JSON object instead of `<parameter=...>` blocks.
  std::optional<leftover> read_json_arguments(char byte) {
    if (byte == '<' && !repairer_.in_string()) {
      call_.end(call_ending::broken);
      return leftover{.again = "<"};
    }
    call_.add(repairer_.push(byte));
    has_arguments_ = true;
    return std::nullopt;
  }

  bool begin_call() {
    begun_ = listener_.begin_call(name_.value_or(""));
    return begun_;
  }

  /// Ends the call at `tag_`, which holds `</function>` or whatever came in its place. If that may be a
  /// parameter in a syntax that we cannot parse, the call is reported as cut.
  leftover leave() {
    const bool is_closed = tag_ == tags::function_end || tag_ == tags::call_end;
    const bool is_markup = tag_.starts_with("</") || tag_ == tags::call || tag_.starts_with(tags::function);
    const bool is_unclosed = is_markup || (has_arguments_ && !tag_.starts_with('<'));
    call_.end(is_closed ? call_ending::closed : is_unclosed ? call_ending::unclosed : call_ending::broken);
    return {.again = tag_ == tags::function_end ? "" : tag_};
  }

  /// Gives up. The last `again` bytes may start another tag.
  leftover no_call(std::size_t again) const {
    return {raw_.substr(0, raw_.size() - again), raw_.substr(raw_.size() - again)};
  }

  bool announced_;
  bool begun_ = false;
  bool has_arguments_ = false;
  std::string raw_;  ///< The bytes consumed before the call began, to be returned as text if it never does.
  std::optional<std::string> name_;
  std::string tag_;
  json_repairer repairer_;
};

}  // namespace

std::unique_ptr<call_reader> make_tagged_call_reader(call_listener& listener, bool announced) {
  return std::make_unique<tagged_call_reader>(listener, announced);
}

}  // namespace strata::detail
