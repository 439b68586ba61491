#include "automaton.hpp"

#include <algorithm>
#include <span>
#include <tuple>
#include <utility>

#include "strata/core/fail.hpp"
#include "strata/core/strings.hpp"

namespace strata::detail {
namespace {

constexpr std::size_t max_work = 4'000'000;
constexpr std::size_t max_frames = 2'000'000;
constexpr int max_merged_frames = 200;  // It bounds the recursion. Stacks that are not merged still work.
constexpr std::size_t soft_max_states = 4096;
constexpr std::size_t soft_max_stacks = 1'000'000;

[[noreturn]] void fail_as_ambiguous() {
  fail<usage_error>(
      "the schema or grammar is too ambiguous to follow; make its alternatives and patterns simpler");
}

/// Returns the longest suffix of `text` that is a proper prefix of one of `delimiters`.
std::string open_delimiter(const std::vector<std::string>& delimiters, std::string_view text) {
  const auto is_begun = [&](const std::string& delimiter) {
    return delimiter != text && delimiter.starts_with(text);
  };
  while (!text.empty() && std::none_of(delimiters.begin(), delimiters.end(), is_begun)) text.remove_prefix(1);
  return std::string(text);
}

delimiter_set completed_delimiters(const std::vector<std::string>& delimiters, std::string_view text) {
  delimiter_set completed = 0;
  for (std::size_t index = 0; index < delimiters.size(); ++index) {
    if (text.ends_with(delimiters[index])) completed |= 1U << index;
  }
  return completed;
}

}  // namespace

std::size_t automaton::frame_hash::operator()(const frame& key) const noexcept {
  constexpr std::uint64_t odd = 0x9E3779B97F4A7C15;
  return (key.progress * odd + key.below) * odd + static_cast<std::uint64_t>(key.what);
}

automaton::automaton(grammar language) : language_(std::move(language)), frames_(1), last_visit_(1) {
  forget_states();
}

automaton::state automaton::start() { return state_of({{stack_of({language_.root()})}, ""}); }

bool automaton::needs_compaction() const {
  return states_.size() > soft_max_states || held_ + frames_.size() > soft_max_stacks;
}

automaton::state automaton::forget_all_but(state kept) {
  identity name = *states_[kept].name;
  const std::vector<frame> old = std::exchange(frames_, {frame{}});
  stacks_.clear();
  last_visit_.assign(1, 0);
  // A frame always has a higher id than the frames below it. So one descending pass marks all the frames in
  // use, and one ascending pass copies them.
  std::vector<bool> in_use(old.size());
  for (const stack each : name.first) in_use[each] = true;
  for (std::size_t each = old.size(); each-- > 0;) {
    if (in_use[each]) in_use[old[each].below] = true;
    if (in_use[each] && old[each].what == fork) in_use[old[each].progress] = true;
  }
  std::vector<stack> moved(old.size(), finished);
  for (std::size_t each = 1; each < old.size(); ++each) {
    const auto& [what, below, progress] = old[each];
    if (in_use[each]) moved[each] = stack_of({what, moved[below], what == fork ? moved[progress] : progress});
  }
  for (stack& each : name.first) each = moved[each];
  forget_states();
  return state_of(std::move(name));
}

automaton::state automaton::equivalent_for(state at, std::size_t bytes) {
  identity name = *states_[at].name;
  for (stack& each : name.first) {
    const frame top = frames_[each];
    const grammar::expression& whole = language_[top.what];
    if (whole.is == grammar::kind::repeat && top.progress > whole.min && whole.max - top.progress > bytes) {
      each = stack_of({top.what, top.below, whole.min});
    } else if (whole.is == grammar::kind::computed) {
      each = stack_of({top.what, top.below, whole.language->equivalent_for(top.progress, bytes)});
    }
  }
  std::sort(name.first.begin(), name.first.end());
  return state_of(std::move(name));
}

void automaton::forget_states() {
  names_.clear();
  states_.clear();
  moves_.clear();
  held_ = 0;
  state_of({});  // Recreates state 0, which is `dead`.
}

void automaton::spend(std::size_t work) {
  work_ += work;
  if (work_ > max_work) fail_as_ambiguous();
}

automaton::state automaton::discover(state from, unsigned char byte) {
  std::string tail = states_[from].name->second;
  if (!tail.ends_with('>') || !is_white_space(static_cast<char>(byte))) tail += static_cast<char>(byte);
  const delimiter_set completed = completed_delimiters(language_.delimiters(), tail);
  spend(states_[from].readers.size());
  std::vector<stack> after;
  for (const stack reader : states_[from].readers) {
    const frame top = frames_[reader];
    const grammar::expression& wanted = language_[top.what];
    if (wanted.is == grammar::kind::bytes) {
      if (wanted.bytes[byte] && (wanted.delimiters & completed) == 0) after.push_back(top.below);
    } else if (wanted.text[top.progress] == static_cast<char>(byte)) {
      const bool is_last = top.progress + 1 == wanted.text.size();
      after.push_back(is_last ? top.below : stack_of({top.what, top.below, top.progress + 1}));
    }
  }
  const state to = after.empty()
                       ? dead
                       : state_of({merged(std::move(after)), open_delimiter(language_.delimiters(), tail)});
  return moves_[from][byte] = to;
}

std::vector<automaton::stack> automaton::without_forks(std::vector<stack> stacks) {
  std::vector<stack> plain;
  ++visit_;
  while (!stacks.empty()) {
    const stack each = stacks.back();
    stacks.pop_back();
    spend(1);
    if (std::exchange(last_visit_[each], visit_) == visit_) continue;
    if (const frame& top = frames_[each]; top.what == fork) {
      stacks.insert(stacks.end(), {top.below, static_cast<stack>(top.progress)});
    } else {
      plain.push_back(each);
    }
  }
  std::ranges::sort(plain);
  return plain;
}

std::vector<automaton::stack> automaton::merged(std::vector<stack> stacks, int depth) {
  stacks = without_forks(std::move(stacks));
  if (depth == max_merged_frames) return stacks;
  const auto top_of = [&](stack each) {
    return std::tuple(each == finished, frames_[each].what, frames_[each].progress);
  };
  std::ranges::sort(stacks, {}, top_of);
  std::vector<stack> joined;
  for (auto first = stacks.begin(); first != stacks.end();) {
    const auto end =
        std::find_if(first, stacks.end(), [&](stack each) { return top_of(each) != top_of(*first); });
    joined.push_back(*first);
    if (end - first > 1) {
      std::vector<stack> belows;
      for (const stack each : std::span(first, end)) belows.push_back(frames_[each].below);
      belows = merged(std::move(belows), depth + 1);
      frame top = frames_[*first];
      top.below = belows.front();
      for (const stack other : std::span(belows).subspan(1)) top.below = stack_of({fork, top.below, other});
      joined.back() = stack_of(top);
    }
    first = end;
  }
  std::ranges::sort(joined);
  return joined;
}

automaton::state automaton::state_of(identity name) {
  if (const auto known = names_.find(name); known != names_.end()) return known->second;
  if (states_.size() == unknown) fail_as_ambiguous();
  state_details made = unfold(name.first);
  byte_set wanted;
  for (const stack reader : made.readers) {
    const grammar::expression& top = language_[frames_[reader].what];
    wanted |= top.bytes;
    if (!top.text.empty()) wanted.set(static_cast<unsigned char>(top.text[frames_[reader].progress]));
  }
  auto& moves = moves_.emplace_back();
  for (std::size_t byte = 0; byte < moves.size(); ++byte) moves[byte] = wanted[byte] ? unknown : dead;

  held_ += name.first.size() + made.readers.size();
  const auto entry = names_.emplace(std::move(name), static_cast<state>(states_.size())).first;
  made.name = &entry->first;
  states_.push_back(std::move(made));
  return entry->second;
}

automaton::state_details automaton::unfold(const std::vector<stack>& stacks) {
  state_details made;
  ++visit_;
  pending_ = stacks;
  while (!pending_.empty()) {
    const stack each = pending_.back();
    pending_.pop_back();
    spend(1);
    if (std::exchange(last_visit_[each], visit_) == visit_) continue;
    const frame top = frames_[each];
    if (top.what == fork) {
      pending_.insert(pending_.end(), {top.below, static_cast<stack>(top.progress)});
      continue;
    }
    const grammar::kind is = language_[top.what].is;
    if (each == finished) {
      made.complete = true;
    } else if (is == grammar::kind::literal || is == grammar::kind::bytes) {
      made.readers.push_back(each);
      if (language_[top.what].opens_set) made.set_openers += language_[top.what].text;
    } else {
      unfold_top(top);
    }
  }
  return made;
}

void automaton::unfold_top(const frame& top) {
  const grammar::expression& whole = language_[top.what];
  const auto resumed_at = [&](std::uint64_t progress) { return stack_of({top.what, top.below, progress}); };
  if (whole.is == grammar::kind::choice) {
    for (const rule part : whole.parts) enter(part, top.below);
  } else if (whole.is == grammar::kind::sequence) {
    if (whole.parts.empty()) {
      pending_.push_back(top.below);
    } else {
      const bool is_last = top.progress + 1 == whole.parts.size();
      enter(whole.parts[top.progress], is_last ? top.below : resumed_at(top.progress + 1));
    }
  } else if (whole.is == grammar::kind::repeat) {
    if (top.progress >= whole.min) pending_.push_back(top.below);
    // An unbounded repeat stops counting once it reaches its minimum, so that further iterations return to
    // the same state.
    const bool counts = whole.max != grammar::unbounded || top.progress < whole.min;
    if (top.progress < whole.max) enter(whole.parts.front(), resumed_at(top.progress + (counts ? 1 : 0)));
  } else if (whole.is == grammar::kind::computed) {
    if (whole.language->accepts(top.progress)) pending_.push_back(top.below);
    spend(whole.parts.size() / 8);
    for (std::size_t letter = 0; letter < whole.parts.size(); ++letter) {
      if (const auto after = whole.language->next(top.progress, letter))
        enter(whole.parts[letter], resumed_at(*after));
    }
  } else {
    unfold_members(top);
  }
}

void automaton::unfold_members(const frame& top) {
  const grammar::expression& whole = language_[top.what];
  const bool ordered = whole.is == grammar::kind::ordered_members;
  const std::size_t count = whole.parts.size();
  const auto offer = [&](rule what, std::size_t index) {
    if (!language_[what].is_possible) return;
    const std::uint64_t progress = ordered ? index + 1 : top.progress | std::uint64_t{1} << index;
    const stack member = stack_of({what, stack_of({top.what, top.below, progress})});
    pending_.push_back(top.progress == 0 ? member : stack_of({whole.separator, member}));
  };
  bool lacks_required = false;
  for (std::size_t index = ordered ? top.progress : 0; index < count; ++index) {
    if (!ordered && (top.progress >> index & 1) != 0) continue;
    offer(whole.parts[index], index);
    lacks_required = lacks_required || whole.required[index];
    if (ordered && lacks_required) return;
  }
  offer(whole.extra, count);
  if (!lacks_required) pending_.push_back(top.below);
}

void automaton::enter(rule what, stack below) {
  if (language_[what].is_possible) pending_.push_back(stack_of({what, below}));
}

automaton::stack automaton::stack_of(const frame& top) {
  if (frames_.size() == max_frames) fail_as_ambiguous();
  const auto [entry, is_new] = stacks_.try_emplace(top, static_cast<stack>(frames_.size()));
  if (is_new) {
    frames_.push_back(top);
    last_visit_.push_back(0);
  }
  return entry->second;
}

}  // namespace strata::detail
