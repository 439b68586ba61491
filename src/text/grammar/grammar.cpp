#include "grammar.hpp"

#include <algorithm>
#include <utility>

#include "strata/core/fail.hpp"

namespace strata::detail {
namespace {

constexpr std::size_t max_mebibytes = 64;

/// Whether part `index` counts towards `parts_needed`.
bool counts(const grammar::expression& whole, std::size_t index) {
  return whole.required.empty() || whole.required[index];
}

/// Returns how many of the expression's parts must be able to match for the expression to be able to match.
std::size_t parts_needed(const grammar::expression& whole) {
  switch (whole.is) {
    case grammar::kind::choice:
      return 1;
    case grammar::kind::sequence:
      return whole.parts.size();
    case grammar::kind::repeat:
      return whole.min > 0 ? 1 : 0;
    default:
      return std::count(whole.required.begin(), whole.required.end(), true);
  }
}

}  // namespace

byte_set bytes_in(std::string_view bytes) {
  byte_set set;
  for (const char byte : bytes) set.set(static_cast<unsigned char>(byte));
  return set;
}

byte_set bytes_from(int first, int last) {
  byte_set set;
  for (int byte = first; byte <= last; ++byte) set.set(byte);
  return set;
}

grammar::grammar() {
  add({.is = kind::choice});
  add({.is = kind::sequence});
}

rule grammar::add(expression made) {
  size_ += sizeof(made) + made.text.size() + made.parts.size() * sizeof(rule);
  if (is_full()) {
    fail<usage_error>("the schemas or rules make a grammar of over {} MiB; give fewer or smaller ones",
                      max_mebibytes);
  }
  expressions_.push_back(std::move(made));
  return static_cast<rule>(expressions_.size() - 1);
}

rule grammar::literal(std::string_view text) {
  return text.empty() ? empty : add({.is = kind::literal, .text = std::string(text)});
}

rule grammar::bytes(const byte_set& set, delimiter_set delimiters) {
  return set.none() ? nothing : add({.is = kind::bytes, .bytes = set, .delimiters = delimiters});
}

rule grammar::sequence(std::vector<rule> parts) {
  std::erase(parts, empty);
  if (parts.size() <= 1) return parts.empty() ? empty : parts.front();
  return add({.is = kind::sequence, .parts = std::move(parts)});
}

rule grammar::choice(std::vector<rule> parts) {
  std::erase(parts, nothing);
  if (parts.size() <= 1) return parts.empty() ? nothing : parts.front();
  return add({.is = kind::choice, .parts = std::move(parts)});
}

rule grammar::repeat(rule part, std::uint64_t min, std::uint64_t max) {
  if (min > max) return nothing;
  if (min == 1 && max == 1) return part;
  return add({.is = kind::repeat, .parts = {part}, .min = min, .max = max});
}

rule grammar::members(const std::vector<member>& all, rule extra, rule separator, bool in_order) {
  const bool ordered = in_order || all.size() > max_unordered_members;
  expression made{.is = ordered ? kind::ordered_members : kind::unordered_members,
                  .separator = separator,
                  .extra = extra};
  for (const member& each : all) {
    made.parts.push_back(each.what);
    made.required.push_back(each.required);
  }
  return add(std::move(made));
}

rule grammar::counted_members(const std::vector<member>& all, rule extra, rule separator, count_range count) {
  if (count.min > count.max) return nothing;
  const auto following = [&](std::uint64_t before, rule what) {
    return before == 0 ? what : sequence({separator, what});
  };
  // `rest[n]` matches the remaining members if n came before. Without a maximum, counting stops at the
  // minimum.
  const bool is_limited = count.max != unbounded;
  const auto top =
      std::min<std::uint64_t>(all.size(), is_limited ? count.max : std::max<std::uint64_t>(count.min, 1));
  std::vector<rule> rest;
  for (std::uint64_t before = 0; before <= top; ++before) {
    const rule more = repeat(following(1, extra), count.min - std::min(count.min, before + 1),
                             is_limited ? count.max - std::min(count.max, before + 1) : unbounded);
    rest.push_back(choice({before >= count.min ? empty : nothing,
                           before < count.max ? sequence({following(before, extra), more}) : nothing}));
  }
  for (std::size_t index = all.size(); index-- > 0;) {
    const member& each = all[index];
    for (std::uint64_t before = 0; before <= top; ++before) {
      const rule present = before < count.max
                               ? sequence({following(before, each.what), rest[std::min(before + 1, top)]})
                               : nothing;
      rest[before] = each.required ? present : choice({present, rest[before]});
    }
  }
  return rest.front();
}

rule grammar::computed(std::shared_ptr<const computed_language> language, std::vector<rule> alphabet) {
  return add({.is = kind::computed, .parts = std::move(alphabet), .language = std::move(language)});
}

rule grammar::set_opener(char bracket) {
  has_sets_ = true;
  return add({.is = kind::literal, .text = {bracket}, .opens_set = true});
}

bool grammar::spend_on_patterns(std::uint64_t steps) {
  if (steps > pattern_steps_) return false;
  pattern_steps_ -= steps;
  return true;
}

delimiter_set grammar::delimiter(std::string_view tag) {
  const std::size_t index = std::find(delimiters_.begin(), delimiters_.end(), tag) - delimiters_.begin();
  if (index == delimiters_.size()) delimiters_.emplace_back(tag);
  return 1U << index;
}

bool grammar::finish(rule root) {
  root_ = root;
  std::vector<std::vector<rule>> users(expressions_.size());
  std::vector<std::size_t> needed(expressions_.size());
  std::vector<rule> possible;
  for (rule each = 0; each < std::ssize(expressions_); ++each) {
    const expression& whole = expressions_[each];
    for (std::size_t index = 0; index < whole.parts.size(); ++index) {
      if (counts(whole, index)) users[whole.parts[index]].push_back(each);
    }
    needed[each] = parts_needed(whole);
    if (needed[each] == 0) possible.push_back(each);
  }
  while (!possible.empty()) {
    const rule part = possible.back();
    possible.pop_back();
    expressions_[part].is_possible = true;
    for (const rule user : users[part]) {
      if (needed[user] == 0) continue;
      if (--needed[user] == 0) possible.push_back(user);
    }
  }
  return expressions_[root].is_possible;
}

void grammar::describe(rule declared, std::string subject) {
  size_ += subject.size();
  expressions_[declared].text = std::move(subject);
}

std::string grammar::impossible_subject() const {
  std::string subject;
  std::vector<rule> causes{root_};
  std::vector<bool> is_seen(expressions_.size());
  for (std::size_t next = 0; next < causes.size(); ++next) {
    const expression& whole = expressions_[causes[next]];
    if (whole.is == kind::choice && !whole.text.empty()) subject = whole.text;
    for (std::size_t index = 0; index < whole.parts.size(); ++index) {
      const rule part = whole.parts[index];
      if (!counts(whole, index) || expressions_[part].is_possible || is_seen[part]) continue;
      is_seen[part] = true;
      causes.push_back(part);
    }
  }
  return subject;
}

bool grammar::is_full() const { return size_ > max_mebibytes << 20; }

}  // namespace strata::detail
