#include "strata/kv/page_pool.hpp"

#include <algorithm>

namespace strata::detail {
namespace {

/// The space that `states` recurrent states take, rounded up to whole pages.
int pages_before(const model_description& model, std::size_t states) {
  return model.page_bytes == 0 ? 0 : static_cast<int>(ceil_div(states * model.state_bytes, model.page_bytes));
}

}  // namespace

std::size_t page_pool::bytes_for(const model_description& model, int sequences, int pages) {
  return std::max(sequences * model.state_bytes, (pages_before(model, sequences) + pages) * model.page_bytes);
}

page_pool::page_pool(const model_description& model, int sequences) : model_(model), places_(sequences) {}

void page_pool::want(int sequence, int pages) {
  place& own = places_[sequence];
  if (own.wanted == pages) return;
  own.wanted = pages;
  arranged_ = false;
  if (pages == closed) own.state = nowhere;
  own.pages.resize(std::max(pages, 0), nowhere);
}

std::size_t page_pool::bytes_if(int sequence, int pages) const {
  int all_sequences = 0;
  int all_pages = 0;
  for (const place& each : places_) {
    const int wanted = &each == &places_[sequence] ? pages : each.wanted;
    if (wanted == closed) continue;
    all_sequences += 1;
    all_pages += wanted;
  }
  return bytes_for(model_, all_sequences, all_pages);
}

void page_pool::pack(std::span<int* const> units, int first, std::size_t bytes, std::vector<move>& moves) {
  const auto count = static_cast<int>(units.size());
  const auto stays = [&](const int* unit) { return *unit >= first && *unit < first + count; };
  std::vector<bool> taken(count);
  for (const int* unit : units)
    if (stays(unit)) taken[*unit - first] = true;
  int gap = 0;
  for (int* unit : units) {
    if (stays(unit)) continue;
    while (taken[gap]) ++gap;
    if (*unit != nowhere && bytes > 0) moves.push_back({(first + gap) * bytes, *unit * bytes, bytes});
    *unit = first + gap++;
  }
}

std::vector<page_pool::move> page_pool::arrange() {
  std::vector<int*> states;
  std::vector<int*> pages;
  for (place& each : places_) {
    if (each.wanted != closed) states.push_back(&each.state);
    for (int& page : each.pages) pages.push_back(&page);
  }
  // A state moves only into a gap among the old states, so it overwrites no page.
  std::vector<move> moves;
  pack(states, 0, model_.state_bytes, moves);
  pack(pages, pages_before(model_, states.size()), model_.page_bytes, moves);
  arranged_ = true;
  return moves;
}

}  // namespace strata::detail
