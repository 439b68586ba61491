#include "byte_pair_merger.hpp"

#include <algorithm>
#include <bit>
#include <functional>

#include "strata/core/fail.hpp"
#include "strata/gguf/metadata.hpp"

namespace strata::detail {

merge_table::merge_table(const metadata& keys, const vocabulary& tokens) {
  for (std::size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
    byte_tokens_[byte] = tokens.find(std::string(1, static_cast<char>(byte)));
  }

  const auto rules = keys.texts("tokenizer.ggml.merges");
  merges_.resize(std::bit_ceil(rules.size() + rules.size() / 2 + 1));
  std::string bytes;
  for (std::uint32_t rank = 0; rank < rules.size(); ++rank) {
    const std::string_view rule = rules[rank];
    const std::size_t space = rule.find(' ', 1);
    if (space == std::string_view::npos) {
      fail("{}: merge {} is not a pair of tokens; download or convert the model again", keys.origin(), rank);
    }
    bytes.clear();
    append_unspelt(bytes, rule.substr(0, space));
    const std::size_t seam = bytes.size();
    append_unspelt(bytes, rule.substr(space + 1));

    const std::string_view both = bytes;
    const merge next{tokens.find(both.substr(0, seam)), tokens.find(both.substr(seam)), tokens.find(both),
                     rank};
    if (next.left == no_token || next.right == no_token || next.result == no_token) continue;
    if (merge& slot = merges_[slot_of(next.left, next.right)]; slot.result == no_token) slot = next;
  }
}

std::size_t merge_table::slot_of(token_id left, token_id right) const {
  constexpr std::uint64_t golden_ratio = 0x9E3779B97F4A7C15;
  const std::uint64_t pair = static_cast<std::uint64_t>(left) * vocabulary::max_tokens + right;
  const std::size_t mask = merges_.size() - 1;
  for (std::size_t slot = (pair * golden_ratio >> 40) & mask;; slot = (slot + 1) & mask) {
    const merge& held = merges_[slot];
    if (held.result == no_token || (held.left == left && held.right == right)) return slot;
  }
}

void byte_pair_merger::append_tokens(std::string_view word, std::vector<token_id>& out) {
  symbols_.clear();
  for (const char byte : word) {
    const auto position = static_cast<std::int32_t>(symbols_.size());
    if (const token_id token = merges_.token_of(byte); token != no_token) {
      symbols_.push_back({token, position - 1, position + 1});
    }
  }
  for (std::int32_t left = 0; left < std::ssize(symbols_); ++left) offer(left);
  while (!offers_.empty()) merge_best();
  for (std::int32_t at = 0; at < std::ssize(symbols_); at = symbols_[at].next)
    out.push_back(symbols_[at].token);
}

const merge_table::merge* byte_pair_merger::merge_at(std::int32_t left) const {
  if (left < 0 || symbols_[left].token == no_token || symbols_[left].next == std::ssize(symbols_))
    return nullptr;
  const auto& merge = merges_.find(symbols_[left].token, symbols_[symbols_[left].next].token);
  return merge.result == no_token ? nullptr : &merge;
}

void byte_pair_merger::offer(std::int32_t left) {
  if (const auto* merge = merge_at(left)) {
    offers_.push_back(std::uint64_t{merge->rank} << 32 | static_cast<std::uint32_t>(left));
    std::push_heap(offers_.begin(), offers_.end(), std::greater{});
  }
}

void byte_pair_merger::merge_best() {
  std::pop_heap(offers_.begin(), offers_.end(), std::greater{});
  const std::uint64_t best = offers_.back();
  offers_.pop_back();

  const auto left = static_cast<std::int32_t>(best & 0xFFFFFFFFU);
  const auto* merge = merge_at(left);
  if (merge == nullptr || merge->rank != best >> 32) return;

  symbol& kept = symbols_[left];
  symbol& absorbed = symbols_[kept.next];
  kept.token = merge->result;
  kept.next = absorbed.next;
  absorbed.token = no_token;
  if (kept.next < std::ssize(symbols_)) symbols_[kept.next].previous = left;
  offer(kept.previous);
  offer(left);
}

}  // namespace strata::detail
