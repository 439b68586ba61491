#include "grammar_constraint.hpp"

#include <algorithm>
#include <utility>

#include "automaton.hpp"
#include "set_guard.hpp"
#include "token_trie.hpp"

namespace strata::detail {
namespace {

class grammar_constraint final : public token_constraint {
 public:
  grammar_constraint(grammar language, std::shared_ptr<const token_trie> tokens)
      : tokens_(std::move(tokens)),
        has_sets_(language.has_sets()),
        machine_(std::move(language)),
        at_(machine_.start()),
        view_(at_),
        path_(tokens_->longest_token() + 1) {}

  bool allows(token_id token) override {
    if (at_ == automaton::dead) return true;
    const std::string_view text = tokens_->text_of(token);
    if (!text.empty()) return after(view_, text) != automaton::dead && repeats_no_item(text);
    return may_stop() && tokens_->source().ends_reply(token);
  }

  void restrict(std::span<std::uint8_t> allowed) override {
    if (at_ == automaton::dead) return;
    mark_by_grammar(allowed);
    if (has_sets_) unmark_repeats(allowed);
    for (const token_id token : tokens_->source().stop_tokens()) {
      if (may_stop() && token < std::ssize(allowed)) allowed[token] = 1;
    }
  }

  void accept(token_id token) override {
    machine_.reset_work_count();
    if (has_sets_) sets_.accept(machine_, at_, tokens_->text_of(token));
    at_ = after(at_, tokens_->text_of(token));
    is_stuck_ = false;
    if (machine_.needs_compaction()) {
      at_ = machine_.forget_all_but(at_);
      masks_.clear();
    }
    view_ = machine_.equivalent_for(at_, tokens_->longest_token());
  }

 private:
  /// A state's token mask is cached only if it allows at least this many tokens. Sparser masks are cheap to
  /// recompute.
  static constexpr std::size_t min_tokens_to_cache = 2048;
  static constexpr std::size_t max_masks = 16;

  bool may_stop() const { return is_stuck_ || machine_.is_complete(at_); }

  automaton::state after(automaton::state at, std::string_view text) {
    for (const char byte : text) at = machine_.next(at, byte);
    return at;
  }

  bool repeats_no_item(std::string_view text) { return !has_sets_ || sets_.allows(machine_, at_, text); }

  void unmark_repeats(std::span<std::uint8_t> allowed) {
    for (token_id token = 0; token < std::ssize(allowed); ++token) {
      if (allowed[token] != 0 && !repeats_no_item(tokens_->text_of(token))) allowed[token] = 0;
    }
    is_stuck_ = std::ranges::find(allowed, 1) == allowed.end();
  }

  void mark_by_grammar(std::span<std::uint8_t> allowed) {
    if (const auto known = masks_.find(view_);
        known != masks_.end() && known->second.size() == allowed.size()) {
      std::copy(known->second.begin(), known->second.end(), allowed.begin());
      return;
    }
    std::fill(allowed.begin(), allowed.end(), 0);
    const std::size_t count = mark_texts(allowed);
    is_stuck_ = count == 0;
    if (count < min_tokens_to_cache) return;
    if (masks_.size() == max_masks) masks_.clear();
    masks_[view_].assign(allowed.begin(), allowed.end());
  }

  /// Marks the allowed tokens and returns their number. It walks the token trie and the automaton together,
  /// and skips a whole subtree as soon as its prefix is rejected.
  std::size_t mark_texts(std::span<std::uint8_t> allowed) {
    const auto nodes = tokens_->nodes();
    std::size_t count = 0;
    path_[0] = view_;
    for (std::size_t index = 0; index < nodes.size();) {
      const token_trie::node node = nodes[index];
      const automaton::state next = machine_.next(path_[node.depth], node.byte);
      if (next == automaton::dead) {
        index = node.after;
        continue;
      }
      path_[node.depth + 1] = next;
      if (static_cast<std::size_t>(node.token) < allowed.size()) {
        allowed[node.token] = 1;
        ++count;
      }
      ++index;
    }
    return count;
  }

  std::shared_ptr<const token_trie> tokens_;
  bool has_sets_;
  set_guard sets_;
  automaton machine_;
  automaton::state at_;
  automaton::state view_;  ///< Allows the same tokens as `at_`, but is more likely to be cached.
  bool is_stuck_ = false;  ///< No token can continue the match, so stop tokens are allowed instead.
  std::vector<automaton::state> path_;
  std::map<automaton::state, std::vector<std::uint8_t>> masks_;
};

}  // namespace

std::shared_ptr<token_constraint> make_grammar_constraint(grammar language,
                                                          std::shared_ptr<const token_trie> tokens) {
  return std::make_shared<grammar_constraint>(std::move(language), std::move(tokens));
}

}  // namespace strata::detail
