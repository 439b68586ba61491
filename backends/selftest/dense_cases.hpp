#pragma once

// Each function runs one dense operation on seeded inputs, and returns all that it wrote.

#include "selftest/workbench.hpp"
#include "strata/model/head_signs.hpp"

namespace strata::detail::selftest {

/// Whether a case is prefill or decode, and its number of tokens.
struct case_rows {
  pass kind;
  int count;
};

template <class T>
void append(std::vector<float>& to, const std::vector<T>& values) {
  for (const T value : values) to.push_back(static_cast<float>(value));
}

template <class Bench>
std::vector<float> embed_case(Bench& bench, case_rows rows, weight_format format) {
  constexpr int width = 512, copies = 2;
  const std::byte* packed = bench.upload(random_source(1).weights(format, rows.count * width));
  float* out = bench.poisoned(rows.count * copies * width);
  bench.backend.run(bench.window_of(rows.kind, rows.count),
                    embed_op{packed, format, width, copies, 1.7F, out});
  return bench.download(out, rows.count * copies * width);
}

template <class Bench>
std::vector<float> project_case(Bench& bench, case_rows rows, weight_format format, bool gated) {
  // The gated case has whole tiles, for which some formats have a special kernel. The other ends in a partial
  // tile.
  const int outputs = gated ? 32 : 37, columns = gated ? 256 : 768;
  random_source random(2);
  const float* input = bench.upload(random.floats(rows.count * columns));
  const float* gate = gated ? bench.upload(random.floats(rows.count * columns, 4)) : nullptr;
  const auto weights = bench.load(random.matrix(format, outputs, columns));
  float* out = bench.poisoned(rows.count * outputs);
  bench.backend.run(bench.window_for({.widest_input = columns}, rows.kind, rows.count),
                    project_op{input, gate, 1, {{weights, out}}});
  return bench.download(out, rows.count * outputs);
}

/// Two matrices on one gated input, of which only the first has biases.
template <class Bench>
std::vector<float> biased_project_case(Bench& bench, case_rows rows, weight_format format,
                                       glu_shape activation, int columns = 320, int outputs = 37) {
  random_source random(11);
  const float* input = bench.upload(random.floats(rows.count * columns, 9));
  const float* gate = bench.upload(random.floats(rows.count * columns, 9));
  const float* bias = bench.upload(random.floats(outputs, 4));
  const auto weights = bench.load(random.matrix(format, outputs, columns));
  float *biased = bench.poisoned(rows.count * outputs), *plain = bench.poisoned(rows.count * outputs);
  bench.backend.run(bench.window_for({.widest_input = columns}, rows.kind, rows.count),
                    project_op{input, gate, 2, {{weights, biased, bias}, {weights, plain}}, activation});
  std::vector<float> values = bench.download(biased, rows.count * outputs);
  append(values, bench.download(plain, rows.count * outputs));
  return values;
}

/// A router's projection, with a sigmoid before its biases.
template <class Bench>
std::vector<float> sigmoid_project_case(Bench& bench, case_rows rows) {
  constexpr int columns = 256, outputs = 24;
  random_source random(15);
  const float* input = bench.upload(random.floats(rows.count * columns, 6));
  const float* bias = bench.upload(random.floats(outputs));
  float* out = bench.poisoned(rows.count * outputs);
  bench.backend.run(
      bench.window_for({.widest_input = columns}, rows.kind, rows.count),
      project_op{input,
                 nullptr,
                 1,
                 {{bench.load(random.matrix(weight_format::q8_0, outputs, columns)), out, bias, true}}});
  return bench.download(out, rows.count * outputs);
}

template <class Bench>
std::vector<float> project_heads_case(Bench& bench, case_rows rows, weight_format format, int heads = 3,
                                      int columns = 256, int head_rows = 32) {
  random_source random(16);
  const float* input = bench.upload(random.floats(rows.count * heads * columns));
  const auto weights = bench.load(random.matrix(format, heads * head_rows, columns));
  float* out = bench.poisoned(rows.count * weights.rows);
  bench.backend.run(
      bench.window_for({.attention = {.heads = heads}, .head_input = columns}, rows.kind, rows.count),
      project_heads_op{heads, input, weights, out});
  return bench.download(out, rows.count * weights.rows);
}

/// A random residual, with a pending update and a norm's gain.
template <class Bench>
struct pending_residual {
  pending_residual(Bench& bench, case_rows rows, const stream_shape& shape)
      : residual(bench.upload(random.floats(rows.count * shape.total(), 3))),
        update{bench.upload(random.floats(rows.count * shape.width)),
               shape.count > 1 ? bench.upload(random.floats(rows.count * shape.count, 1, 1)) : nullptr,
               0.75F},
        gain(bench.upload(random.floats(shape.total(), 0.5F, 1))) {}

  random_source random{3};
  float* residual;
  residual_update update;
  const float* gain;
};

template <class Bench>
std::vector<float> add_residual_case(Bench& bench, case_rows rows) {
  constexpr stream_shape shape{.width = 200, .count = 4};
  const pending_residual pending(bench, rows, shape);
  bench.backend.run(bench.window_of(rows.kind, rows.count),
                    add_residual_op{shape, pending.residual, pending.update});
  return bench.download(pending.residual, rows.count * shape.total());
}

template <class Bench>
std::vector<float> norm_case(Bench& bench, case_rows rows) {
  constexpr stream_shape shape{.width = 2560, .epsilon = 0.01F};
  const pending_residual pending(bench, rows, shape);
  float* out = bench.poisoned(rows.count * shape.width);
  bench.backend.run(bench.window_of(rows.kind, rows.count),
                    norm_op{shape, pending.residual, pending.update, pending.gain, out});
  return bench.download(out, rows.count * shape.width);
}

template <class Bench>
std::vector<float> post_norms_case(Bench& bench, case_rows rows, bool two_branches, int width = 200) {
  const stream_shape shape{.width = width, .epsilon = 0.01F};
  pending_residual pending(bench, rows, shape);
  post_norms post{pending.gain, 0.6F};
  if (two_branches) {
    post.values_gain = bench.upload(pending.random.floats(width, 0.5F, 1));
    post.other = bench.upload(pending.random.floats(rows.count * width, 5));
    post.other_gain = bench.upload(pending.random.floats(width, 0.5F, 1));
  }
  bench.backend.run(bench.window_of(rows.kind, rows.count),
                    add_residual_op{shape, pending.residual, pending.update, post});
  return bench.download(pending.residual, rows.count * width);
}

template <class Bench>
std::vector<float> extra_norms_case(Bench& bench, case_rows rows, int width = 200) {
  const stream_shape shape{.width = width, .epsilon = 0.01F};
  pending_residual pending(bench, rows, shape);
  const int count = rows.count * width;
  float* out = bench.poisoned(3 * count);
  const float* gains = bench.upload(pending.random.floats(2 * width, 0.5F, 1));
  bench.backend.run(bench.window_of(rows.kind, rows.count),
                    norm_op{shape,
                            pending.residual,
                            pending.update,
                            pending.gain,
                            out,
                            {{gains, out + count, 0.3F}, {gains + width, out + 2 * count}}});
  return bench.download(out, 3 * count);
}

template <class Bench>
std::vector<float> hyper_connection_case(Bench& bench, case_rows rows, const stream_shape& shape,
                                         weight_format format) {
  pending_residual pending(bench, rows, shape);
  const hyper_connection_op op{shape,
                               pending.residual,
                               pending.update,
                               pending.gain,
                               bench.load(pending.random.matrix(format, shape.rank, shape.total())),
                               bench.load(pending.random.matrix(format, shape.total(), shape.rank)),
                               bench.load(pending.random.matrix(format, shape.count, shape.total())),
                               bench.poisoned(rows.count * shape.width),
                               bench.poisoned(rows.count * shape.count)};
  bench.backend.run(
      bench.window_for({.streams = shape, .widest_input = shape.total()}, rows.kind, rows.count), op);
  std::vector<float> values = bench.download(op.out, rows.count * shape.width);
  append(values, bench.download(op.out_weights, rows.count * shape.count));
  return values;
}

/// Returns the output and the residual and, if the connection `mixes` the streams, their next weights.
template <class Bench>
std::vector<float> sinkhorn_case(Bench& bench, case_rows rows, bool mixes, int width = 200) {
  using operation = sinkhorn_connection_op;
  const stream_shape shape{.width = width, .count = operation::streams, .epsilon = 0.01F};
  pending_residual pending(bench, rows, shape);
  const operation op{
      shape,
      pending.residual,
      mixes ? bench.upload(pending.random.floats(rows.count * operation::mix_count, 4)) : nullptr,
      bench.upload(pending.random.floats(3, 0.5F, 1)),
      bench.upload(pending.random.floats(operation::mix_count)),
      3,
      0.01F,
      pending.gain,
      bench.poisoned(rows.count * width),
      bench.poisoned(rows.count * shape.count)};
  bench.backend.run(bench.window_of(rows.kind, rows.count), op);
  std::vector<float> values = bench.download(op.out, rows.count * width);
  append(values, bench.download(op.residual, rows.count * shape.total()));
  if (mixes) append(values, bench.download(op.out_weights, rows.count * shape.count));
  return values;
}

template <class Bench>
std::vector<float> draft_input_case(Bench& bench, case_rows rows, bool by_stream) {
  constexpr stream_shape shape{.width = 192, .count = 3, .epsilon = 0.01F};
  pending_residual pending(bench, rows, shape);
  const float* embedding_gain = bench.upload(pending.random.floats(shape.width, 0.5F, 1));
  float* out = bench.poisoned(2 * rows.count * shape.total());
  bench.backend.run(bench.window_of(rows.kind, rows.count),
                    draft_input_op{shape, by_stream, pending.update.values, pending.residual, embedding_gain,
                                   pending.gain, out});
  return bench.download(out, 2 * rows.count * shape.total());
}

/// Returns the logits as they are left in place, and then each token's best logit and log-sum-exp.
template <class Bench>
std::vector<float> capped_logits_case(Bench& bench, case_rows rows, int vocabulary = 4500) {
  float* logits = bench.upload(random_source(12).floats(rows.count * vocabulary, 12));
  auto* out = bench.template pinned<best_logits>(rows.count);
  bench.backend.run(bench.window_for({.vocabulary = vocabulary}, rows.kind, rows.count),
                    top_k_op{logits, vocabulary, 0.7F, max_candidates, out, 5});
  std::vector<float> values = bench.download(logits, rows.count * vocabulary);
  for (int row = 0; row < rows.count; ++row)
    values.insert(values.end(), {out[row].best[0].logit, out[row].log_sum});
  return values;
}

/// Returns the top logits and their tokens or, if `sums`, each token's log-sum-exp.
template <class Bench>
std::vector<float> top_k_case(Bench& bench, case_rows rows, bool sums) {
  constexpr int vocabulary = 4500;
  float* logits = bench.upload(random_source(4).floats(rows.count * vocabulary, 12));
  auto* out = bench.template pinned<best_logits>(rows.count);
  bench.backend.run(bench.window_for({.vocabulary = vocabulary}, rows.kind, rows.count),
                    top_k_op{logits, vocabulary, 0.7F, max_candidates, out});
  bench.finish();
  std::vector<float> log_sums, best;
  for (int row = 0; row < rows.count; ++row) {
    log_sums.push_back(out[row].log_sum);
    for (const auto [logit, token] : out[row].best)
      best.insert(best.end(), {logit, static_cast<float>(token)});
  }
  return sums ? log_sums : best;
}

/// Returns a shortlist's tokens and its rows of the head. The last buckets are one token short.
template <class Bench>
std::vector<float> shortlist_case(Bench& bench) {
  random_source random(15);
  matrix head{nullptr, weight_format::q8_0, 9 * bucket_tokens - 4, 160};
  const std::vector<std::byte> weights = random.matrix(head.format, head.rows, head.columns).bytes;
  const auto in_turn = [](int count, const std::function<void(int)>& task) {
    for (int i = 0; i < count; ++i) task(i);
  };
  head.data = bench.upload(weights);
  const int buckets = sign_layout::of(head).buckets;
  const shortlist_op op{bench.upload(random.floats(head.columns)), head,
                        bench.upload(head_signs(head, weights.data(), in_turn)),
                        bench.template pinned<std::int32_t>(buckets),
                        bench.template poisoned<std::byte>(buckets * head.row_bytes())};
  bench.backend.run(bench.window_of(pass::decode, 1), op);
  std::vector<float> values;
  append(values, bench.download(op.rows, buckets * head.row_bytes()));
  values.insert(values.end(), op.tokens, op.tokens + buckets);
  return values;
}

}  // namespace strata::detail::selftest
