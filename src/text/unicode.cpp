#include "unicode.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <map>
#include <vector>

namespace strata::detail {
namespace {

using code_points = std::vector<utf8proc_int32_t>;

bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U; }

/// Whether `byte` starts a character at or above U+0300. NFC never changes a lower character, nor combines it
/// with the one before.
bool is_unstable(char byte) { return static_cast<unsigned char>(byte) >= 0xCC; }

int combining_class(utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; }

void append_decomposed(code_points& codes, std::int32_t code) {
  std::array<utf8proc_int32_t, 4> parts{};  // No canonical decomposition has more than four characters.
  const auto count = utf8proc_decompose_char(code, parts.data(), parts.size(), UTF8PROC_DECOMPOSE, nullptr);
  codes.insert(codes.end(), parts.begin(), parts.begin() + count);
}

/// Sorts each run of combining marks into canonical order. utf8proc_NFC does this by bubble sort, which would
/// take quadratic time on a long run.
void order_marks(code_points& codes) {
  const auto is_mark = [](auto code) { return combining_class(code) != 0; };
  for (auto run = codes.begin(); (run = std::find_if(run, codes.end(), is_mark)) != codes.end();) {
    const auto end = std::find_if_not(run, codes.end(), is_mark);
    std::map<int, code_points> by_class;
    for (auto mark = run; mark != end; ++mark) by_class[combining_class(*mark)].push_back(*mark);
    for (const auto& entry : by_class) run = std::copy(entry.second.begin(), entry.second.end(), run);
  }
}

/// Composes the decomposed `codes`, appends them to `out` as UTF-8, and clears `codes`.
void flush_composed(code_points& codes, std::string& out) {
  order_marks(codes);
  const auto count = static_cast<utf8proc_ssize_t>(codes.size());
  codes.push_back(0);  // utf8proc_reencode writes UTF-8 in place, and needs room for a terminator.
  const auto size =
      utf8proc_reencode(codes.data(), count, utf8proc_option_t(UTF8PROC_COMPOSE | UTF8PROC_STABLE));
  out.append(reinterpret_cast<const char*>(codes.data()), static_cast<std::size_t>(size));
  codes.clear();
}

}  // namespace

character first_character(std::string_view text) {
  if (static_cast<unsigned char>(text[0]) < 0x80) return {text[0], 1};
  utf8proc_int32_t code = 0;
  const auto size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                     static_cast<utf8proc_ssize_t>(text.size()), &code);
  return size > 0 ? character{code, static_cast<std::size_t>(size)} : character{-1, 1};
}

character last_character(std::string_view text) {
  std::size_t size = 1;
  while (size < std::min<std::size_t>(4, text.size()) && is_continuation(text[text.size() - size])) ++size;
  const character last = first_character(text.substr(text.size() - size));
  return last.size == size ? last : character{-1, 1};
}

std::size_t count_characters(std::string_view text) {
  std::size_t count = 0;
  for (; !text.empty(); ++count) text.remove_prefix(first_character(text).size);
  return count;
}

std::string to_utf8(std::int32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data())};
}

std::size_t valid_prefix(std::string_view text) {
  std::size_t size = 0;
  while (size < text.size()) {
    const character next = first_character(text.substr(size));
    if (!next.valid()) break;
    size += next.size;
  }
  return size;
}

bool is_unfinished_character(std::string_view bytes) {
  if (bytes.size() >= 4) return false;
  // Two trial completions suffice: after any valid first byte, the allowed range for the second byte includes
  // either 0x80 or 0xBF.
  const auto completes_with = [&](const char* rest) {
    return first_character(std::string(bytes) + rest).size > bytes.size();
  };
  return completes_with("\x80\x80\x80") || completes_with("\xBF\xBF\xBF");
}

std::string to_nfc(std::string_view text) {
  // Works around a bug in utf8proc 2.8, which treats this old Hangul vowel as an empty final consonant and
  // drops it into the preceding syllable. Flushing before it keeps the two apart.
  constexpr std::int32_t jungseong_o_yae = 0x11A7;

  std::string out;
  out.reserve(text.size());
  code_points pending;
  while (!text.empty()) {
    // Fast path: copy a run of characters below U+0300 unchanged, except for the last, which may combine with
    // what follows.
    const std::string_view run(text.begin(), std::find_if(text.begin(), text.end(), is_unstable));
    if (!run.empty() || first_character(text).code == jungseong_o_yae) flush_composed(pending, out);
    const std::size_t copied = run.empty() ? 0 : run.size() - last_character(run).size;
    out.append(text, 0, copied);
    const character next = first_character(text.substr(copied));
    append_decomposed(pending, next.code);
    text.remove_prefix(copied + next.size);
  }
  flush_composed(pending, out);
  return out;
}

}  // namespace strata::detail
