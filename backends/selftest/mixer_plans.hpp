#pragma once

// Runs a few sequences through a token mixer in a planned series of windows. A token's inputs depend only on
// its sequence and position (except that tokens to be rolled back get other inputs), so the results of
// different plans can be compared.

#include <algorithm>
#include <array>
#include <functional>

#include "selftest/workbench.hpp"

namespace strata::detail::selftest {

/// A sequence's next tokens in a window. Those after the first `kept` are rolled back, like rejected drafts.
struct planned_segment {
  int sequence;
  int rows;
  int kept = rows;
  int rolled_back = 0;  ///< How many previously kept tokens are rolled back before this window.
  bool provisional = false;
};

struct planned_window {
  pass kind;
  std::vector<planned_segment> segments;
  int context = 0;           ///< Zero means the smallest context that covers the window.
  bool stores_only = false;  ///< The window only writes the KV cache, and has no output.
  int empty_segments = 0;
};

using mixer_plan = std::vector<planned_window>;

inline constexpr int most_sequences = 4;

inline planned_window prefill_of(int sequence, int rows) { return {pass::prefill, {{sequence, rows}}}; }
inline planned_window decode_of(std::vector<planned_segment> segments, int context = 0,
                                int empty_segments = 0) {
  return {pass::decode, std::move(segments), context, false, empty_segments};
}

/// The device pointers from which one window's operation is built.
struct mixer_call {
  std::vector<const float*> weights;
  std::vector<float*> inputs;
  float* out;
};

/// The offset of the mixer's part in the state and in each page. It is not zero, to catch a kernel that
/// ignores it.
inline constexpr std::size_t mixer_offset = 2 * device_alignment;

struct mixer_input {
  int width;
  float reach = 1;
  bool stored = true;  ///< Whether a `stores_only` window needs this input too.
  int planes =
      1;  ///< Each token's row is cut into so many parts, and all the tokens' first parts come first.
};

template <class Operation>
struct mixer_case {
  model_shape shape;
  std::size_t state_bytes = 0;
  std::size_t page_bytes = 0;
  std::vector<std::vector<float>> weights;
  std::vector<mixer_input> inputs;
  int out_width = 0;  ///< Zero if the result replaces the first input.
  std::function<Operation(const mixer_call&)> operation;
  bool has_pictures = false;  ///< Whether its segments have `rope` positions.
};

/// One sequence's progress through a plan, and its outputs so far.
struct played_sequence {
  segment next{};
  std::vector<float> results;
};

inline void append_row(std::vector<float>& to, const mixer_input& input, std::uint64_t seed) {
  const std::vector<float> row = random_source(seed).floats(input.width, input.reach);
  to.insert(to.end(), row.begin(), row.end());
}

inline std::vector<float> window_input(const mixer_input& input, std::size_t index,
                                       const planned_window& planned, const std::vector<segment>& segments) {
  if (planned.stores_only && !input.stored) return {0};
  std::vector<float> values;
  for (std::size_t s = 0; s < planned.segments.size(); ++s) {
    const planned_segment& part = planned.segments[s];
    for (int r = 0; r < part.rows; ++r) {
      const std::uint64_t row = (segments[s].position + r) * most_sequences + part.sequence;
      append_row(values, input, (row * 8 + index) * 2 + (r >= part.kept));
    }
  }
  std::vector<float> by_plane;
  const std::size_t part = input.width / input.planes;
  for (int plane = 0; plane < input.planes; ++plane)
    for (std::size_t at = plane * part; at < values.size(); at += input.width)
      by_plane.insert(by_plane.end(), &values[at], &values[at] + part);
  return by_plane;
}

/// Made-up positions on RoPE's three axes for a segment's tokens, which differ from axis to axis.
template <class Bench>
const rope_position* rope_positions_for(Bench& bench, const segment& owner) {
  std::vector<rope_position> positions;
  for (int at = owner.position - rope_history; at < owner.position + owner.rows; ++at)
    positions.push_back({at / 4, at / 2 + 3, at % 7});
  return bench.upload(positions) + rope_history;
}

template <class Bench, class Operation>
played_sequence start_sequence(Bench& bench, const mixer_case<Operation>& mixer, const mixer_plan& plan,
                               int which) {
  int rows = 0;
  for (const planned_window& planned : plan)
    for (const planned_segment& part : planned.segments) rows += part.sequence == which ? part.rows : 0;
  const kv_offload_shape& offload = mixer.shape.attention.offload;
  std::vector<std::byte*> pages(std::max(rows / page_positions + 1, offload.table_length()));
  for (std::byte*& page : pages) page = bench.template poisoned<std::byte>(mixer_offset + mixer.page_bytes);
  if (offload.end > 0) pages[offload.end] = bench.template zeros<std::byte>(mixer_offset + mixer.page_bytes);
  return {{bench.template zeros<std::byte>(mixer_offset + mixer.state_bytes), bench.upload(pages)}};
}

/// Runs the plan, and returns the outputs of the tokens that were kept: the first sequence's, then the
/// second's, and so on.
template <class Bench, class Operation>
std::vector<float> play(Bench& bench, const mixer_case<Operation>& mixer, const mixer_plan& plan) {
  std::array<played_sequence, most_sequences> sequences;
  for (int which = 0; which < most_sequences; ++which)
    sequences[which] = start_sequence(bench, mixer, plan, which);
  mixer_call call{};
  for (const auto& weights : mixer.weights) call.weights.push_back(bench.upload(weights));
  const int width = mixer.out_width > 0 ? mixer.out_width : mixer.inputs[0].width;

  for (const planned_window& planned : plan) {
    std::vector<segment> segments;
    int rows = 0, context = planned.context;
    for (const planned_segment& part : planned.segments) {
      segment& next = sequences[part.sequence].next;
      std::vector<float>& results = sequences[part.sequence].results;
      next.position -= part.rolled_back;
      results.resize(results.size() - part.rolled_back * width);
      segments.push_back(
          {next.state, next.pages, rows, part.rows, next.position, next.applied, part.provisional});
      if (mixer.has_pictures) segments.back().rope = rope_positions_for(bench, segments.back());
      rows += part.rows;
      context = std::max(context, next.position + part.rows);
      if (!part.provisional) next.applied = next.position + (planned.kind == pass::prefill ? part.rows : 0);
      next.position += part.kept;
    }
    segments.insert(segments.end(), planned.empty_segments, {.first_row = rows});
    call.inputs.clear();
    for (std::size_t i = 0; i < mixer.inputs.size(); ++i)
      call.inputs.push_back(bench.upload(window_input(mixer.inputs[i], i, planned, segments)));
    call.out = planned.stores_only   ? nullptr
               : mixer.out_width > 0 ? bench.poisoned(rows * width)
                                     : call.inputs[0];
    bench.backend.run(bench.window_for(mixer.shape, planned.kind, rows, context, segments),
                      mixer.operation(call));

    for (std::size_t s = 0; call.out && s < planned.segments.size(); ++s) {
      const auto kept =
          bench.download(call.out + segments[s].first_row * width, planned.segments[s].kept * width);
      std::vector<float>& results = sequences[planned.segments[s].sequence].results;
      results.insert(results.end(), kept.begin(), kept.end());
    }
  }
  std::vector<float> all;
  for (const played_sequence& one : sequences) all.insert(all.end(), one.results.begin(), one.results.end());
  return all;
}

/// Two plans that prefill and decode the same tokens in different windows, so their results must be equal.
/// The first sequence prefills `length` tokens, decodes 13 and prefills 3 more, and the second decodes 6.
/// Before that, `stored_first` tokens of the first are only written to the KV cache.
struct twin_plans {
  mixer_plan plain;   ///< Prefills in one piece, and decodes one token at a time.
  mixer_plan ragged;  ///< Has chunks, batches, rollbacks, empty segments and spare context.
};

inline twin_plans twin_plans_of(int length, int stored_first = 0) {
  twin_plans plans;
  if (stored_first > 0) plans.plain = plans.ragged = {{pass::prefill, {{0, stored_first}}, 0, true}};
  plans.plain.push_back(prefill_of(0, length));
  plans.plain.insert(plans.plain.end(), 13, decode_of({{0, 1}}));
  plans.plain.push_back(prefill_of(0, 3));
  plans.plain.insert(plans.plain.end(), 6, decode_of({{1, 1}}));

  const int spare = stored_first + length + 300;
  plans.ragged.insert(plans.ragged.end(), {prefill_of(0, 2),
                                           prefill_of(0, 1),
                                           {pass::prefill, {{0, length - 8}}, spare},
                                           prefill_of(0, 5),
                                           decode_of({{0, 8, 1}}),
                                           decode_of({{1, 3, 2}, {0, 5, 0}}, spare, 6),
                                           decode_of({{0, 8}}, 0, 1),
                                           decode_of({{0, 2, 1}, {1, 6, 4}}),
                                           decode_of({{0, 7, 3}}, spare),
                                           prefill_of(0, 1),
                                           prefill_of(0, 2)});
  return plans;
}

}  // namespace strata::detail::selftest
