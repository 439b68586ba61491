#include "call_writer.hpp"

#include <algorithm>
#include <utility>

#include "strata/core/strings.hpp"
#include "typed_value.hpp"

namespace strata::detail {
namespace {

/// The type of a string, array or object that starts with `byte`, and otherwise 0.
json_kinds kind_opened_by(char byte) {
  if (byte == '"') return json_kind::string;
  if (byte == '[') return json_kind::array;
  return byte == '{' ? json_kind::object : 0;
}

}  // namespace

void call_writer::begin(const std::string& name, const call_rules::tool* tool) {
  *this = call_writer(*pieces_);
  tool_ = tool;
  pieces_->push_back({piece_kind::call_begun, name});
}

void call_writer::add(std::string_view json) {
  const std::size_t reported = arguments_.size();
  for (const char byte : json) read(byte);
  report(reported);
}

void call_writer::add_key(const std::string& key) {
  if (arguments_.empty()) add("{");
  if (scanner_.depth() == 0) scanner_.push('{');
  add((given_.empty() ? "" : ",") + json_quoted(key) + ':');
  lacks_brace_ = true;
}

void call_writer::end(call_ending how) {
  const std::size_t reported = arguments_.size();
  end_value();
  const bool is_complete = how != call_ending::broken && !is_in_doubt_ && has_enough_arguments(how);
  if (is_complete && arguments_.empty()) arguments_ = "{}";
  if (is_complete && lacks_brace_) arguments_ += '}';
  report(reported);
  const bool is_valid = is_complete && kind_of_json(arguments_) == json_kind::object;
  pieces_->push_back({is_valid ? piece_kind::call_ended : piece_kind::call_cut, ""});
}

json_kinds call_writer::kinds_of(const std::string& key) const {
  if (tool_ == nullptr) return json_kind::any;
  return declares(key) ? tool_->parameters.named.at(key) : tool_->parameters.others;
}

void call_writer::read(char byte) {
  const bool is_inside = scanner_.depth() > 0;
  const bool is_punctuation = scanner_.depth() == 1 && !scanner_.in_string();
  scanner_.push(byte);
  if (is_punctuation && (byte == ',' || byte == '}')) {
    end_value();
    lacks_brace_ = byte == '}';
    if (lacks_brace_) return;
  } else if (place_ == place::key && is_punctuation && byte == ':') {
    kinds_ = kinds_of(*given_.insert(json_unquoted(trimmed(held_))).first);
    held_.clear();
    place_ = place::before_value;
  } else if (place_ == place::key && is_inside) {
    held_ += byte;
  } else if (place_ == place::before_value && !is_white_space(byte)) {
    place_ = (kind_opened_by(byte) & kinds_) != 0 ? place::value : place::held_value;
  }
  (place_ == place::held_value ? held_ : arguments_) += byte;
}

void call_writer::end_value() {
  if (place_ == place::held_value) {
    const std::string_view value = trimmed(held_);
    arguments_ += retyped_json(value, kinds_) + held_.substr(value.size());
  }
  held_.clear();
  place_ = place::key;
}

bool call_writer::has_enough_arguments(call_ending how) const {
  const bool is_closed = how == call_ending::closed;
  if (tool_ == nullptr) return is_closed || !arguments_.empty();
  // The client can tell the model which argument it forgot, as long as the call is plainly all there.
  if (is_closed && !arguments_.empty()) return true;
  if (!is_closed && arguments_.empty()) return tool_->parameters.named.empty();
  const auto& choices = tool_->parameters.required;
  return choices.empty() || std::ranges::any_of(choices, [&](const auto& names) {
           return std::ranges::includes(given_, names);
         });
}

void call_writer::report(std::size_t from) {
  append(*pieces_, piece_kind::arguments, std::string_view(arguments_).substr(from));
}

}  // namespace strata::detail
