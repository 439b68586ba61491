#include <doctest/doctest.h>

#include <algorithm>
#include <random>

#include "strata/kv/page_pool.hpp"
#include "strata/runtime/decode/decode_loop.hpp"
#include "strata/runtime/plan/layer_split.hpp"

namespace strata::detail {
namespace {

/// Approximate sizes, in bytes, of Flash-Next at Q2_0.
constexpr layer_weights flagship{
    .layers = 48, .dense = 70e6, .sequence = 23e6, .experts = 708e6, .routed = 13.8e6, .head = 550e6};

std::vector<stage_choice> split_over(const std::vector<card_strength>& cards) {
  return choose_split(flagship, cards);
}

}  // namespace

TEST_CASE("on a 12 GB card, 128K of context starves the cache of IQ3_XXS but not that of Q2_0") {
  const card_strength card{11.5e9};
  layer_weights q2 = flagship, iq3 = flagship;
  iq3.dense = 78e6;
  iq3.experts = 905e6;
  CHECK_FALSE(context_starves_cache(iq3, {&card, 1}));
  q2.sequence = iq3.sequence = 76e6;
  CHECK_FALSE(context_starves_cache(q2, {&card, 1}));
  CHECK(context_starves_cache(iq3, {&card, 1}));
  q2.sequence *= 2;
  CHECK(context_starves_cache(q2, {&card, 1}));
}

TEST_CASE("the page pool preserves sequences' bytes, with no gaps, as they open, grow and close") {
  model_description model;
  model.state_bytes = 7;
  model.page_bytes = 3;
  constexpr int sequences = 5;
  page_pool pool(model, sequences);
  std::vector<int> arena(page_pool::bytes_for(model, sequences, 6 * sequences));
  std::vector<int> pages(sequences, page_pool::closed);
  const auto each_byte = [&](const std::vector<int>& counts, const auto& visit) {
    for (int own = 0; own < sequences; ++own) {
      for (std::size_t byte = 0; counts[own] >= 0 && byte < model.state_bytes; ++byte)
        visit(pool.state_offset(own) + byte, 100 * own);
      for (int page = 0; page < counts[own]; ++page)
        for (std::size_t byte = 0; byte < model.page_bytes; ++byte)
          visit(pool.page_offset(own, page) + byte, 100 * own + 1 + page);
    }
  };

  std::mt19937 random(3);
  int wrong = 0;
  for (int round = 0; round < 2000; ++round) {
    std::vector<int> kept = pages;
    for (unsigned changes = 1 + random() % 3; changes > 0; --changes) {
      const auto own = static_cast<int>(random() % sequences);
      pages[own] = std::max(page_pool::closed, static_cast<int>(random() % 10) - 3);
      kept[own] = std::min(kept[own], pages[own]);
      pool.want(own, pages[own]);
    }
    for (const page_pool::move& move : pool.arrange())
      std::copy_n(&arena[move.from], move.bytes, &arena[move.to]);
    each_byte(kept, [&](std::size_t at, int mark) { wrong += arena[at] != mark ? 1 : 0; });
    each_byte(pages, [&](std::size_t at, int mark) { arena.at(at) = mark; });
    each_byte(pages,
              [&](std::size_t at, int mark) { wrong += arena[at] != mark || at >= pool.bytes() ? 1 : 0; });
  }
  CHECK(wrong == 0);
}

TEST_CASE("similar GPUs keep their order and get similar shares, allowing for the output head") {
  const std::vector<stage_choice> stages = split_over({{11e9, 600e9}, {11e9, 610e9}});
  CHECK(stages[0].card == 0);
  CHECK(stages[0].layers + stages[1].layers == 48);
  CHECK(stages[0].layers >= 23);
  CHECK(stages[0].layers <= 27);
}

TEST_CASE("a larger card gets more layers, and a very weak one at least three") {
  const std::vector<stage_choice> unequal = split_over({{7e9, 600e9}, {23e9, 600e9}});
  CHECK(unequal[1].layers > 2 * unequal[0].layers);
  const std::vector<stage_choice> feeble = split_over({{2e9, 20e9}, {23e9, 900e9}});
  CHECK(feeble[0].card == 0);
  CHECK(feeble[0].layers == least_automatic_layers);
}

TEST_CASE("a much slower card that is listed last does not get the head") {
  CHECK(split_over({{23e9, 900e9}, {8e9, 100e9}}).back().card == 0);
}

TEST_CASE("throughput_choice prefers the faster option but still tries the slower one") {
  for (const bool better : {false, true}) {
    throughput_choice choice;
    int took_better = 0;
    for (int round = 0; round < 200; ++round) {
      const bool way = choice.next();
      choice.observe(way, 2, way == better ? 0.010 : 0.012);
      took_better += way == better ? 1 : 0;
    }
    CHECK(took_better > 175);
    CHECK(took_better < 192);
  }
}

}  // namespace strata::detail
