#include "json_repair.hpp"

#include <algorithm>
#include <cctype>
#include <utility>

#include "strata/core/strings.hpp"
#include "strata/core/wording.hpp"

namespace strata::detail {
namespace {

constexpr std::string_view replacement_character = "\\ufffd";

}  // namespace

std::string json_repairer::push(char byte) {
  if (!held_.empty() || (in_string() && byte == '\\' && !escaping_)) {
    hold(byte);
  } else if (!escape_.empty()) {
    read_escape(byte);
  } else if (in_string()) {
    if (!escaping_) start_ += byte;
    read_in_string(byte);
  } else {
    read_outside_string(byte);
  }
  return std::exchange(out_, {});
}

std::string json_repairer::finish() {
  if (!held_.empty()) release();
  end_word();
  return std::exchange(out_, {}) + std::exchange(comma_, {});
}

void json_repairer::read_outside_string(char byte) {
  if (!comma_.empty()) {
    if (is_white_space(byte)) {
      comma_ += byte;
      return;
    }
    out_ += std::exchange(comma_, {}).substr(is_among(byte, "]})") ? 1 : 0);
  }
  if (std::isalnum(static_cast<unsigned char>(byte)) != 0 || is_among(byte, "_-.$")) {
    word_ += byte;
    return;
  }
  if (byte == ':' && !word_.empty()) word_ = json_quoted(word_);
  const bool starts_raw_string = is_among(byte, "\"'") && (word_ == "r" || word_ == "R");
  if (starts_raw_string) word_.clear();
  end_word();
  if (byte == ',') {
    comma_ = ",";
  } else if (byte == '"' || byte == '\'') {
    quote_ = byte;
    escaping_ = starts_raw_string ? std::optional(escaping::none) : std::nullopt;
    start_.clear();
    out_ += '"';
  } else if (is_among(byte, "[{(")) {
    ++depth_;
    out_ += byte == '(' ? '[' : byte;
  } else {
    if (is_among(byte, "]})") && depth_ > 0) --depth_;
    out_ += byte == ')' ? ']' : byte;
  }
}

void json_repairer::hold(char byte) {
  constexpr std::size_t most_held = 1024;  // Bounded, so that a long string still streams.
  const bool ends = byte == quote_ && !holds_open_escape_;
  holds_open_escape_ = byte == '\\' && !holds_open_escape_;
  held_ += byte;
  if (ends || held_.size() >= most_held) release();
}

void json_repairer::release() {
  const std::string held = std::exchange(held_, {});
  holds_open_escape_ = false;
  escaping_ = find_escaping(start_ + held, quote_);
  for (const char byte : held) escape_.empty() ? read_in_string(byte) : read_escape(byte);
}

void json_repairer::end_word() {
  if (word_ == "None") word_ = "null";
  if (word_ == "True" || word_ == "False") word_ = lower_case(word_);
  out_ += std::exchange(word_, {});
}

void json_repairer::read_in_string(char byte) {
  if (byte == '\\') {
    escape_ = byte;
  } else if (byte == quote_) {
    write_in_string("\"");
    quote_ = 0;
  } else {
    write_in_string(json_escaped({&byte, 1}));
  }
}

void json_repairer::read_escape(char byte) {
  const bool is_first = escape_.size() == 1;
  const bool is_escape = is_first && is_among(byte, escapes_of(escaping_.value_or(escaping::all), quote_));
  const bool goes_on =
      is_first ? is_escape && is_among(byte, "ux") : std::isxdigit(static_cast<unsigned char>(byte)) != 0;
  if (goes_on) {
    escape_ += byte;
    if (escape_.size() == 4 && escape_[1] == 'x') escape_.replace(1, 1, "u00");
    if (escape_.size() == 6) write_code_unit(std::exchange(escape_, {}));
  } else if (is_escape) {
    escape_.clear();
    write_in_string(byte == '\'' ? std::string{byte} : std::string{'\\', byte});
  } else if (is_first) {
    // In a long string, the first stray backslash may come after the part that was held back.
    if (escaping_ == escaping::all) escaping_ = escaping::lines;
    write_in_string(json_escaped(std::exchange(escape_, {}) + byte));
  } else {
    write_in_string('\\' + std::exchange(escape_, {}));
    read_in_string(byte);
  }
}

void json_repairer::write_in_string(std::string_view json) {
  if (!std::exchange(high_surrogate_, {}).empty()) out_ += replacement_character;
  out_ += json;
}

void json_repairer::write_code_unit(const std::string& escape) {
  const bool is_surrogate = is_among(escape[2], "dD") && escape[3] >= '8';
  if (!is_surrogate) return write_in_string(escape);
  if (is_among(escape[3], "89abAB")) {
    write_in_string("");
    high_surrogate_ = escape;
  } else if (high_surrogate_.empty()) {
    out_ += replacement_character;
  } else {
    out_ += std::exchange(high_surrogate_, {}) + escape;
  }
}

std::string repaired_json(std::string_view text) {
  json_repairer repairer;
  std::string json;
  for (const char byte : text) json += repairer.push(byte);
  json += repairer.finish();
  return kind_of_json(json) != 0 ? json : std::string();
}

std::string list_of_words(std::string_view text) {
  if (!text.starts_with('[') || !text.ends_with(']')) return {};
  json_repairer nesting;
  std::string list;
  std::string item;
  for (const char byte : std::string(text.substr(1, text.size() - 2)) + ',') {
    if (byte != ',' || nesting.in_string() || nesting.depth() > 0) {
      nesting.push(byte);
      item += byte;
      continue;
    }
    const std::string word(trimmed(std::exchange(item, {})));
    if (word.empty()) continue;
    const std::string value = repaired_json(word);
    if (value.empty() && word.find_first_of("[]{}\"'") != std::string::npos) return {};
    list += (list.empty() ? "" : ", ") + (value.empty() ? json_quoted(word) : value);
  }
  return item.empty() ? '[' + list + ']' : std::string();
}

}  // namespace strata::detail
