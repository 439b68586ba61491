#include <utility>

#include "call_reader.hpp"
#include "tags.hpp"

namespace strata::detail {
namespace {

class json_call_reader final : public call_reader {
 public:
  json_call_reader(call_listener& listener, bool announced) : listener_(listener), announced_(announced) {}

  std::optional<leftover> push(char byte) override {
    if (!call_.begun) raw_ += byte;
    if (!read(byte)) {
      if (!call_.begun) raw_.pop_back();
      return leftover{finish(true), {byte}};
    }
    if (place_ == place::done) return leftover{};
    return std::nullopt;
  }

  std::string finish(bool whole) override {
    if (call_.begun) {
      end_call(whole);
    } else if (place_ != place::after_call) {
      return raw_;
    }
    return {};
  }

 private:
  enum class place {
    start,
    before_call,
    before_key,
    key,
    before_colon,
    before_value,
    value,
    after_call,
    done
  };

  struct call {
    std::string name;
    std::string arguments;  ///< What is not yet reported, as happens when they come before the name.
    bool begun = false;
    bool has_arguments = false;
    bool within_arguments = false;
  };

  /// Returns false if `byte` does not belong.
  bool read(char byte) {
    if (place_ == place::key || place_ == place::value) return read_item(byte);
    if (is_white_space(byte)) return true;
    switch (place_) {
      case place::start:
        in_list_ = byte == '[';
        return move_on(byte, '[', place::before_call) || move_on(byte, '{', place::before_key);
      case place::before_call:
        return move_on(byte, '{', place::before_key);
      case place::before_key:
        if (byte == '}') return close_object();
        return byte == ',' || (byte == '"' && start_item(place::key, byte));
      case place::before_colon:
        return move_on(byte, ':', place::before_value);
      case place::before_value:
        return start_item(place::value, byte);
      default:
        return move_on(byte, ',', place::before_call) || move_on(byte, ']', place::done);
    }
  }

  bool move_on(char byte, char wanted, place next) {
    if (byte == wanted) place_ = next;
    return byte == wanted;
  }

  bool start_item(place next, char byte) {
    place_ = next;
    scanner_ = {};
    item_.clear();
    streams_ = next == place::value && call_.within_arguments && byte == '{';
    return read_item(byte);
  }

  bool read_item(char byte) {
    const bool in_string = scanner_.in_string();
    if (!in_string && byte == '<') return false;
    const bool ends_scalar = !in_string && scanner_.depth() == 0 && (byte == ',' || byte == '}');
    if (ends_scalar) return take_value() && read(byte);
    scanner_.push(byte);
    // Models break lines inside strings, which JSON forbids.
    const bool is_control = in_string && static_cast<unsigned char>(byte) < ' ';
    (streams_ ? call_.arguments : item_) += is_control ? json_escaped({&byte, 1}) : std::string{byte};
    report_arguments();
    const bool closes = byte == '"' || byte == '}' || byte == ']';
    if (!closes || scanner_.in_string() || scanner_.depth() > 0) return true;
    return place_ == place::key ? take_key() : take_value();
  }

  bool take_key() {
    place_ = place::before_colon;
    key_ = json_unquoted(item_);
    if ((key_ == "arguments" || key_ == "parameters") && !call_.has_arguments) {
      call_.has_arguments = call_.within_arguments = true;
      return begin_if_ready();
    }
    return announced_ || call_.begun || key_ == "name" || key_ == "type" || key_ == "id";
  }

  bool take_value() {
    place_ = place::before_key;
    if (std::exchange(call_.within_arguments, false) && !streams_) {
      const std::string inner = json_unquoted(item_);  // OpenAI's way: JSON inside a string
      call_.arguments = kind_of_json(inner) == json_kind::object ? inner : "{}";
    } else if (key_ == "name" && !call_.begun) {
      call_.name = json_unquoted(item_);
    }
    return begin_if_ready();
  }

  /// Returns false if the call is refused.
  bool begin_if_ready() {
    if (!call_.begun && !call_.name.empty() && (announced_ || call_.has_arguments)) {
      call_.begun = listener_.begin_call(call_.name);
      if (!call_.begun) return false;
      raw_.clear();
    }
    report_arguments();
    return true;
  }

  void report_arguments() {
    if (call_.begun) listener_.add_arguments(std::exchange(call_.arguments, {}));
  }

  bool close_object() {
    if (!call_.begun) return false;
    end_call(true);
    place_ = in_list_ ? place::after_call : place::done;
    return true;
  }

  void end_call(bool whole) {
    if (whole && !call_.has_arguments) listener_.add_arguments("{}");
    listener_.end_call(whole && !call_.within_arguments);
    call_ = {};
  }

  call_listener& listener_;
  bool announced_;
  bool in_list_ = false;
  place place_ = place::start;
  std::string raw_;  ///< All that was read outside a call, since the last one.
  call call_;
  std::string key_;
  std::string item_;      ///< The key or value being read.
  bool streams_ = false;  ///< Whether it is the object of arguments.
  json_scanner scanner_;
};

}  // namespace

std::unique_ptr<call_reader> make_json_call_reader(call_listener& listener, bool announced) {
  return std::make_unique<json_call_reader>(listener, announced);
}

}  // namespace strata::detail
