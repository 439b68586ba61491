#include <utility>

#include "call_reader.hpp"
#include "json_repair.hpp"
#include "tags.hpp"

namespace strata::detail {
namespace {

/// Converts an `arguments` value that is not a JSON object, such as OpenAI's JSON encoded in a string, to
/// JSON. A value that cannot be repaired is returned unchanged, and the listener then reports the call as
/// cut.
std::string arguments_in(const std::string& value) {
  const std::string inner(trimmed(value.starts_with('"') ? json_unquoted(value) : value));
  if (inner.empty() || inner == "null" || inner == "[]") return "{}";
  const std::string repaired = repaired_json(inner);
  return repaired.empty() ? value : repaired;
}

class json_call_reader final : public call_reader {
 public:
  json_call_reader(call_listener& listener, bool announced) : listener_(listener), announced_(announced) {}

  std::optional<leftover> push(char byte) override {
    if (!call_.begun) raw_ += byte;
    if (!read(byte)) {
      if (!call_.begun) raw_.pop_back();
      // An unexpected byte ends the call. The call still counts as complete if the byte starts a tag, or if
      // the arguments were already read. Otherwise the byte may be the start of malformed arguments.
      return leftover{finish(byte == '<' || call_.has_arguments), {byte}};
    }
    if (place_ == place::done) return leftover{};
    return std::nullopt;
  }

  std::string finish(bool whole) override {
    if (call_.begun) {
      if (streams_ && place_ == place::value) listener_.add_arguments(repairer_.finish());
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
    std::string arguments;  ///< Arguments not yet reported, for example because they precede the name.
    /// Other members, as JSON. Used as the arguments if the call has no member for those.
    std::string other_members;
    bool begun = false;
    bool has_arguments = false;
    bool within_arguments = false;
  };

  /// Consumes one byte. Returns false if it cannot be part of the call.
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
        return byte == ',' || ((byte == '"' || byte == '\'') && start_item(place::key, byte));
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
    repairer_ = {};
    item_.clear();
    if (next == place::value && byte == '{' && is_other_name_for_arguments())
      call_.has_arguments = call_.within_arguments = true;
    streams_ = next == place::value && call_.within_arguments && byte == '{';
    return read_item(byte);
  }

  bool is_other_name_for_arguments() const {
    return !call_.has_arguments && call_.other_members.empty() &&
           (key_ == "args" || key_ == "input" || key_ == "params");
  }

  bool read_item(char byte) {
    const bool in_string = repairer_.in_string();
    if (!in_string && byte == '<') return false;
    if (!in_string && repairer_.depth() == 0 &&
        (byte == ',' || byte == '}')) {  // This byte ends a number, or a word such as `true`.
      item_ += repairer_.finish();
      return take_value() && read(byte);
    }
    (streams_ ? call_.arguments : item_) += repairer_.push(byte);
    report_arguments();
    const bool closes = in_string || byte == '}' || byte == ']';
    if (!closes || repairer_.in_string() || repairer_.depth() > 0) return true;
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
    if (std::exchange(call_.within_arguments, false)) {
      if (!streams_) call_.arguments = arguments_in(item_);
    } else if (key_ == "name" && !call_.begun) {
      call_.name = json_unquoted(item_);
    } else if (key_ != "id" && (key_ != "type" || item_ != R"("function")")) {
      call_.other_members += (call_.other_members.empty() ? "" : ", ") + json_quoted(key_) + ": " + item_;
    }
    return begin_if_ready();
  }

  /// Begins the call once enough of it is known. Returns false if the listener rejects it.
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
    const bool lacks_arguments =
        call_.within_arguments || (!call_.has_arguments && place_ != place::before_key);
    whole = whole && !lacks_arguments;
    if (whole && !call_.has_arguments) listener_.add_arguments('{' + call_.other_members + '}');
    listener_.end_call(whole);
    call_ = {};
  }

  call_listener& listener_;
  bool announced_;
  bool in_list_ = false;
  place place_ = place::start;
  /// The bytes consumed before the current call began, to be returned as text if it never does.
  std::string raw_;
  call call_;
  std::string key_;
  std::string item_;      ///< The key or value being read.
  bool streams_ = false;  ///< The value being read is the arguments object, which is reported as it arrives.
  json_repairer repairer_;
};

}  // namespace

std::unique_ptr<call_reader> make_json_call_reader(call_listener& listener, bool announced) {
  return std::make_unique<json_call_reader>(listener, announced);
}

}  // namespace strata::detail
