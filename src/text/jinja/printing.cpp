#include "printing.hpp"

#include <algorithm>
#include <cmath>

#include "../unicode.hpp"
#include "operators.hpp"
#include "strings.hpp"

namespace strata::detail::jinja {
namespace {

constexpr auto npos = std::string_view::npos;

/// Formats a number as Python does. fmt's shortest representation has the same digits as Python's `repr`, and
/// switches to an exponent at the same magnitudes.
std::string spell_number(const value& number) {
  if (number.is_whole()) return fmt::format("{}", number.as_integer());
  if (const auto huge = number.huge_integer()) return fmt::format("{}", *huge);
  if (std::isnan(number.as_real())) return "nan";
  const std::string digits = fmt::format("{}", number.as_real());
  return digits.find_first_of(".en") == npos ? digits + ".0" : digits;
}

/// Writes `text` between quotes. `escape` returns a character's escape sequence, or an empty string if it
/// needs none.
template <class Escape>
void write_quoted(text_builder& out, const attributed_text& text, std::string_view quote, Escape escape) {
  out.append(quote);
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size();) {
    const character next = first_character(text.view().substr(at));
    const bool plain =
        !next.valid() || (next.code >= ' ' && next.code < 0x7F && next.code != '\\' && next.code != quote[0]);
    if (const std::string escaped = plain ? "" : escape(next.code); !escaped.empty()) {
      out.append(text, done, at - done).append(escaped, text.author_of(at, 1));
      done = at + next.size;
    }
    at += next.size;
  }
  out.append(text, done).append(quote);
}

/// If `code` is in `characters`, returns a backslash and the corresponding entry of `letters`, such as `\n`.
std::string short_escape(std::int32_t code, std::string_view characters, std::string_view letters) {
  const std::size_t found = code < 0x80 ? characters.find(static_cast<char>(code)) : npos;
  return found == npos ? std::string() : std::string{'\\', letters[found]};
}

std::string python_escape(std::int32_t code) {
  if (std::string known = short_escape(code, "\\'\"\n\r\t", "\\'\"nrt"); !known.empty()) return known;
  if (is_printable(code)) return "";
  if (code < 0x100) return fmt::format("\\x{:02x}", code);
  return code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

std::string json_escape(std::int32_t code, bool ensure_ascii) {
  if (std::string known = short_escape(code, "\\\"\n\r\t\b\f", "\\\"nrtbf"); !known.empty()) return known;
  if (code >= ' ' && !ensure_ascii) return "";
  if (code < 0x10000) return fmt::format("\\u{:04x}", code);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((code - 0x10000) >> 10), 0xDC00 + (code & 0x3FF));
}

void write_repr(text_builder& out, const value& item);

void write_sequence_repr(text_builder& out, const value& sequence) {
  const std::vector<value>& items = sequence.as_items();
  const bool tuple = sequence.is(flavour::tuple);
  out.append(tuple ? "(" : "[");
  for (const value& item : items) write_repr(out.append(&item == items.data() ? "" : ", "), item);
  out.append(tuple && items.size() == 1 ? "," : "").append(tuple ? ")" : "]");
}

void write_mapping_repr(text_builder& out, const std::vector<mapping::entry>& entries) {
  out.append("{");
  for (const mapping::entry& entry : entries) {
    write_repr(out.append(&entry == entries.data() ? "" : ", "), entry.first);
    write_repr(out.append(": "), entry.second);
  }
  out.append("}");
}

void write_repr(text_builder& out, const value& item) {
  if (item.is(kind::string)) {
    const bool apostrophes_only = item.as_view().find('\'') != npos && item.as_view().find('"') == npos;
    write_quoted(out, item.as_text(), apostrophes_only ? "\"" : "'", python_escape);
  } else if (item.is(kind::sequence)) {
    write_sequence_repr(out, item);
  } else if (item.is(kind::mapping)) {
    write_mapping_repr(out, item.as_mapping().entries());
  } else if (item.is(kind::boolean)) {
    out.append(item.is_true() ? "True" : "False");
  } else if (item.is_number()) {
    out.append(spell_number(item));
  } else {
    out.append(item.is(kind::none) ? "None" : (item.is(kind::object) ? "<object>" : "Undefined"));
  }
}

class json_writer {
 public:
  explicit json_writer(const json_style& style) : style_(style) {}

  void write(const value& item) {
    if (item.is(kind::string)) {
      write_quoted(out_, item.as_text(), "\"",
                   [&](auto code) { return json_escape(code, style_.ensure_ascii); });
    } else if (item.is(flavour::list) || item.is(flavour::tuple)) {
      write_all("[]", item.as_items(), [&](const value& element) { write(element); });
    } else if (item.is(kind::mapping)) {
      write_mapping(item.as_mapping().entries());
    } else {
      out_.append(spell_scalar(item));
    }
  }

  value take() { return out_.take(); }

 private:
  static std::string spell_scalar(const value& item) {
    if (item.is(kind::none)) return "null";
    if (item.is(kind::boolean)) return item.is_true() ? "true" : "false";
    if (!item.is_number()) item.fail_as("something that JSON can hold");
    if (std::isinf(item.as_real())) return item.as_real() > 0 ? "Infinity" : "-Infinity";
    return std::isnan(item.as_real()) ? "NaN" : spell_number(item);
  }

  void write_mapping(std::vector<mapping::entry> entries) {
    if (style_.sort_keys) {
      const std::multimap<value, value, decltype(&less)> sorted(entries.begin(), entries.end(), less);
      entries.assign(sorted.begin(), sorted.end());
    }
    write_all("{}", entries, [&](const mapping::entry& entry) {
      write(entry.first.is(kind::string) ? entry.first : value::of_text(spell_scalar(entry.first)));
      out_.append(style_.key_separator);
      write(entry.second);
    });
  }

  template <class Element, class Writer>
  void write_all(std::string_view brackets, const std::vector<Element>& elements, Writer write_one) {
    out_.append(brackets.substr(0, 1));
    ++level_;
    for (const Element& element : elements) {
      if (&element != elements.data()) out_.append(style_.item_separator);
      start_line();
      write_one(element);
    }
    --level_;
    if (!elements.empty()) start_line();
    out_.append(brackets.substr(1));
  }

  void start_line() {
    if (style_.indent) out_.append("\n").repeat(*style_.indent, level_);
  }

  const json_style& style_;
  text_builder out_;
  int level_ = 0;
};

}  // namespace

value to_repr(const value& item) {
  text_builder out;
  write_repr(out, item);
  return out.take();
}

value to_string(const value& item) {
  if (item.is(kind::string)) return item;
  return item.is(kind::undefined) ? value::of_text("") : to_repr(item);
}

value to_json(const value& item, const json_style& style) {
  json_writer writer(style);
  writer.write(item);
  return writer.take();
}

}  // namespace strata::detail::jinja
