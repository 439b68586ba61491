#include <utility>
#include <vector>

#include "call_reader.hpp"
#include "json_repair.hpp"
#include "tags.hpp"

namespace strata::detail {
namespace {

/// Converts an `arguments` value that is not a JSON object, such as OpenAI's JSON encoded in a string, to
/// JSON. A value that cannot be repaired is returned unchanged, and the writer then reports the call as
/// cut.
std::string arguments_in(const std::string& value) {
  const std::string inner(trimmed(value.starts_with('"') ? json_unquoted(value) : value));
  if (inner.empty() || inner == "null" || inner == "[]") return "{}";
  const std::string repaired = repaired_json(inner);
  return repaired.empty() ? value : repaired;
}

class json_call_reader final : public call_reader {
 public:
  json_call_reader(call_listener& listener, bool announced) : call_reader(listener), announced_(announced) {}

  std::optional<leftover> push(char byte) override {
    if (!found_.begun) raw_ += byte;
    if (!read(byte)) {
      if (!found_.begun) raw_.pop_back();
      // An unexpected byte ends the call. The call may still be complete if the byte starts a tag, or if the
      // arguments were already read. Otherwise the byte may be the start of malformed arguments.
      return leftover{finish(byte == '<' || found_.has_arguments), {byte}};
    }
    if (place_ == place::done) return leftover{};
    return std::nullopt;
  }

  std::string finish(bool whole) override {
    if (!found_.begun) return raw_;
    if (streams_ && place_ == place::value) call_.add(repairer_.finish());
    end_call(ending(whole));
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

  struct found_call {
    std::string name;
    std::string arguments;  ///< Arguments not yet reported, for example because they precede the name.
    /// The other keys and their JSON values, since a model may put arguments beside the tool's name.
    std::vector<std::pair<std::string, std::string>> other_members;
    bool begun = false;
    bool has_arguments = false;
    bool within_arguments = false;
    bool was_closed = false;  ///< The object has had a closing brace, which may have come too early.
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
        return read_after_call(byte);
    }
  }

  /// What follows a call's closing brace may be another call, or more of this one.
  bool read_after_call(char byte) {
    const bool after_comma = std::exchange(after_comma_, byte == ',');
    if (byte == ',' || byte == ';' || byte == '}') return true;
    if (byte == '"' && after_comma) return start_item(place::key, byte);
    if (byte == ']' && in_list_) end_call(call_ending::closed);
    if (byte == '{' && has_any_arguments()) start_next_call("{");
    return move_on(byte, '{', place::before_key) || (in_list_ && move_on(byte, ']', place::done));
  }

  bool has_any_arguments() const { return found_.has_arguments || !found_.other_members.empty(); }

  /// `raw` is as much of the next call as has been consumed.
  void start_next_call(const std::string& raw) {
    end_call(call_ending::closed);
    raw_ = raw;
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
      found_.has_arguments = found_.within_arguments = true;
    streams_ = next == place::value && found_.within_arguments && byte == '{';
    return read_item(byte);
  }

  bool is_other_name_for_arguments() const {
    return !found_.has_arguments && found_.other_members.empty() &&
           (key_ == "args" || key_ == "input" || key_ == "params" || key_ == "argument");
  }

  bool read_item(char byte) {
    const bool in_string = repairer_.in_string();
    if (!in_string && byte == '<') return false;
    if (!in_string && repairer_.depth() == 0 &&
        (byte == ',' || byte == '}')) {  // This byte ends a number, or a word such as `true`.
      item_ += repairer_.finish();
      return take_value() && read(byte);
    }
    (streams_ ? found_.arguments : item_) += repairer_.push(byte);
    report_arguments();
    const bool closes = in_string || byte == '}' || byte == ']';
    if (!closes || repairer_.in_string() || repairer_.depth() > 0) return true;
    return place_ == place::key ? take_key() : take_value();
  }

  bool take_key() {
    place_ = place::before_colon;
    key_ = json_unquoted(item_);
    if (found_.was_closed && key_ == "name" && !call_.awaits(key_)) start_next_call('{' + item_);
    if ((key_ == "arguments" || key_ == "parameters") && !found_.has_arguments) {
      found_.has_arguments = found_.within_arguments = true;
      return begin_if_ready();
    }
    return announced_ || found_.begun || key_ == "name" || key_ == "type" || key_ == "id";
  }

  bool take_value() {
    place_ = place::before_key;
    if (std::exchange(found_.within_arguments, false)) {
      if (!streams_) found_.arguments = arguments_in(item_);
    } else if (key_ == "name" && !found_.begun) {
      found_.name = json_unquoted(item_);
    } else if (key_ == "id" ? call_.declares(key_) && found_.begun && !found_.has_arguments
                            : key_ != "type" || item_ != R"("function")") {
      found_.other_members.emplace_back(key_, item_);
    }
    return begin_if_ready();
  }

  /// Begins the call once enough of it is known. Returns false if the listener rejects it.
  bool begin_if_ready() {
    if (!found_.begun && !found_.name.empty() && (announced_ || found_.has_arguments)) {
      found_.begun = listener_.begin_call(found_.name);
      if (!found_.begun) return false;
      raw_.clear();
    }
    report_arguments();
    return true;
  }

  void report_arguments() {
    if (found_.begun) call_.add(std::exchange(found_.arguments, {}));
  }

  bool close_object() {
    if (!found_.begun) return false;
    found_.was_closed = true;
    place_ = place::after_call;
    return true;
  }

  /// How the call ends if it goes no further. `whole` is false if more of it may have been meant to follow.
  call_ending ending(bool whole) const {
    if (place_ == place::after_call) return whole ? call_ending::closed : call_ending::unclosed;
    const bool is_at_value = place_ != place::before_key && place_ != place::key;
    const bool loses_argument = found_.has_arguments
                                    ? found_.within_arguments || (is_at_value && call_.awaits(key_))
                                    : place_ != place::before_key;
    return whole && !loses_argument ? call_ending::unclosed : call_ending::broken;
  }

  void end_call(call_ending how) {
    for (const auto& [key, value] : found_.other_members) {
      if (how == call_ending::broken || (found_.has_arguments && !call_.awaits(key))) continue;
      call_.add_key(key);
      call_.add(value);
    }
    call_.end(how);
    found_ = {};
  }

  bool announced_;
  bool in_list_ = false;
  bool after_comma_ = false;
  place place_ = place::start;
  /// The bytes consumed before the current call began, to be returned as text if it never does.
  std::string raw_;
  found_call found_;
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
