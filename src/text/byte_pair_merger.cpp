#include "byte_pair_merger.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "strata/core/fail.hpp"
#include "strata/gguf/metadata.hpp"
#include "unicode.hpp"

namespace strata::detail {

merge_table::merge_table(const metadata& keys, const vocabulary& tokens)
    : tokens_(tokens), first_rule_(tokens.size(), no_rank) {
  const auto pairs = keys.texts("tokenizer.ggml.merges");
  rules_.resize(pairs.size());
  std::string bytes;
  token_id result = no_token;
  for (std::int32_t rank = 0; rank < std::ssize(pairs); ++rank) {
    const std::string_view pair = pairs[rank];
    const std::size_t space = pair.find(' ', 1);
    if (space == std::string_view::npos) {
      fail("{}: merge {} is not a pair of tokens; download or convert the model again", keys.origin(), rank);
    }
    bytes.clear();
    append_token_bytes(bytes, pair.substr(0, space), tokens.units());
    const auto seam = static_cast<std::uint32_t>(bytes.size());
    append_token_bytes(bytes, pair.substr(space + 1), tokens.units());

    // BPE training numbers tokens in the order of their merges, so the result is nearly always the token
    // after the previous result. Checking that first saves the hash look-up.
    result =
        tokens.is_ordinary(result + 1) && tokens.piece(result + 1) == bytes ? result + 1 : tokens.find(bytes);
    if (result == no_token || rank_of(result, seam) != no_rank) continue;
    rules_[rank] = {seam, std::exchange(first_rule_[result], rank)};
  }
}

std::int32_t merge_table::rank_of(token_id result, std::size_t seam) const {
  std::int32_t rank = first_rule_[result];
  while (rank != no_rank && rules_[rank].seam != seam) rank = rules_[rank].sibling;
  return rank;
}

merge_table::merge merge_table::find(std::string_view bytes, std::size_t seam) const {
  const token_id result = tokens_.find(bytes);
  const std::int32_t rank = result == no_token ? no_rank : rank_of(result, seam);
  return rank == no_rank ? merge{} : merge{result, rank};
}

token_id merge_table::first_unit(std::string_view bytes) const {
  const std::size_t size = tokens_.units() == bpe_units::characters ? first_character(bytes).size : 1;
  const token_id character = size > 1 ? tokens_.find(bytes.substr(0, size)) : no_token;
  return character != no_token ? character : tokens_.token_of(bytes.front());
}

void byte_pair_merger::append_tokens(std::string_view word, std::vector<token_id>& out) {
  word_.clear();
  while (!word.empty()) {
    const token_id unit = merges_.first_unit(word);
    const std::size_t size = unit == no_token ? 1 : merges_.length_of(unit);
    if (unit != no_token) word_ += word.substr(0, size);
    word.remove_prefix(size);
  }
  if (word_.size() > first_window) return merge_in_windows(out);
  merge(word_, out);
}

// A sequence of tokens is the correct BPE of its bytes if and only if each adjacent pair is the BPE of that
// pair's bytes. That holds within a window, so only the pair across each window boundary needs checking. If
// the check fails, this backs up and retries with a window twice as large.
void byte_pair_merger::merge_in_windows(std::vector<token_id>& out) {
  const std::string_view word = word_;
  std::size_t window = first_window;
  std::size_t done = 0;
  const auto take_back_to = [&](std::size_t length) {
    for (; done > length; out.pop_back()) done -= merges_.length_of(out.back());
  };
  std::vector<token_id> pair;
  while (done < word.size()) {
    const std::size_t start = done, seam = out.size();
    while (done < std::min(start + window, word.size()))
      done += merges_.length_of(merges_.first_unit(word.substr(done)));
    merge(word.substr(start, done - start), out);
    if (start > 0) {
      const std::size_t left = merges_.length_of(out[seam - 1]);
      pair.clear();
      merge(word.substr(start - left, left + merges_.length_of(out[seam])), pair);
      if (pair.front() != out[seam - 1] || pair.size() != 2) {
        take_back_to(start - std::min(start, window));
        window *= 2;
        continue;
      }
    }
    // The bytes after this window may change its last tokens, so redo its last eighth with the next window.
    if (done < word.size()) take_back_to(done - window / 8);
    if (done == start) window *= 2;
  }
}

void byte_pair_merger::merge(std::string_view bytes, std::vector<token_id>& out) {
  bytes_ = bytes;
  symbols_.resize(bytes.size());
  for (std::int32_t at = 0, previous = -1; at < std::ssize(bytes);
       previous = std::exchange(at, symbols_[at].next)) {
    const token_id unit = merges_.first_unit(bytes.substr(at));
    symbols_[at] = {unit, previous, at + static_cast<std::int32_t>(merges_.length_of(unit)), {}};
  }
  for (std::int32_t left = 0; left < std::ssize(symbols_); left = symbols_[left].next) offer(left);
  while (!offers_.empty()) merge_best();
  for (std::int32_t at = 0; at < std::ssize(symbols_); at = symbols_[at].next)
    out.push_back(symbols_[at].token);
}

void byte_pair_merger::offer(std::int32_t left) {
  symbol& first = symbols_[left];
  first.with_next = {};
  if (first.next == std::ssize(symbols_)) return;
  const std::string_view both = bytes_.substr(left, symbols_[first.next].next - left);
  first.with_next = merges_.find(both, first.next - left);
  if (first.with_next.result == no_token) return;
  offers_.push_back(static_cast<std::uint64_t>(first.with_next.rank) << 32 |
                    static_cast<std::uint32_t>(left));
  std::push_heap(offers_.begin(), offers_.end(), std::greater{});
}

void byte_pair_merger::merge_best() {
  std::pop_heap(offers_.begin(), offers_.end(), std::greater{});
  const auto rank = static_cast<std::int32_t>(offers_.back() >> 32);
  const auto left = static_cast<std::int32_t>(offers_.back() & 0xFFFFFFFFU);
  offers_.pop_back();

  symbol& kept = symbols_[left];
  if (kept.with_next.result == no_token || kept.with_next.rank != rank) return;
  symbol& absorbed = symbols_[kept.next];
  absorbed.with_next = {};
  kept.token = kept.with_next.result;
  kept.next = absorbed.next;
  if (kept.next < std::ssize(symbols_)) symbols_[kept.next].previous = left;
  if (kept.previous >= 0) offer(kept.previous);
  offer(left);
}

}  // namespace strata::detail
