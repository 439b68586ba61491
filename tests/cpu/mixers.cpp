// Checks attention and the gated delta net kernel against double-precision arithmetic, for every instruction
// set.

#include <numeric>

#include "cpu/backend.hpp"
#include "cpu/samples.hpp"

using namespace strata::test;
using strata::instruction_set;
using strata::kv_format;

namespace {

constexpr instruction_set instruction_sets[] = {instruction_set::scalar, instruction_set::avx,
                                                instruction_set::avx2, instruction_set::avx512};

double worst_difference(const std::vector<float>& ours, const std::vector<double>& truth) {
  double worst = 0;
  for (std::size_t i = 0; i < ours.size(); ++i)
    worst = std::isnan(ours[i]) ? INFINITY : std::max(worst, std::abs(ours[i] - truth[i]));
  return worst;
}

/// An attention problem longer than two KV pages, and so than a short window's ring, without RoPE or norms.
/// Its keys and values are exactly representable in the KV cache's format.
class attention_case {
 public:
  const int length;

  attention_case(const attention_shape& shape, std::mt19937& random, int whole_pages = 2)
      : length(whole_pages * page_positions + 45),
        shape_(shape),
        queries_(random_values(length * width(), random)),
        keys_(storable(length * kv_width(), random)),
        values_(storable(length * kv_width(), random)),
        index_queries_(random_values(length * shape.indexer.heads * shape.indexer.head_size, random)),
        index_keys_(storable(length * shape.indexer.head_size, random)),
        sinks_(random_values(shape.window > 0 ? shape.heads : 0, random)) {}

  std::vector<float> run(instruction_set isa, int threads, int chunk, pass kind = pass::prefill) const {
    cpu::backend device({.threads = threads, .isa = isa});
    std::vector<std::byte> stored((length / page_positions + 1) * shape_.page_bytes(), std::byte{0xFF}),
        state(shape_.state_bytes());
    std::vector<std::byte> workspace(cpu::backend::workspace_bytes(
        {.attention = shape_, .sliding_attention = shape_}, kind, chunk, length));
    std::vector<std::byte*> pages;
    for (std::size_t at = 0; at < stored.size(); at += shape_.page_bytes()) pages.push_back(&stored[at]);
    std::swap(pages[0], pages[1]);
    std::vector<float> out(length * width());
    const int index_size = shape_.indexer.head_size;
    for (int first = 0; first < length; first += chunk) {
      const segment rows{state.data(), pages.data(), 0, std::min(chunk, length - first), first, first};
      device.run(
          {kind, rows.rows, length, 1, &rows, workspace.data(), workspace.size()},
          attention_op{.shape = shape_,
                       .query = &queries_[first * width()],
                       .key = &keys_[first * kv_width()],
                       .value = &values_[first * kv_width()],
                       .index_query = index_queries_.data() + first * shape_.indexer.heads * index_size,
                       .index_key = index_keys_.data() + first * index_size,
                       .out = &out[first * width()],
                       .sinks = sinks_.empty() ? nullptr : sinks_.data()});
    }
    return out;
  }

  std::vector<double> expected() const {
    const int size = shape_.head_size;
    std::vector<double> out(length * width());
    for (int row = 0; row < length; ++row) {
      const std::vector<int> positions = attended(row);
      for (int head = 0; head < shape_.heads; ++head) {
        const float* query = &queries_[row * width() + head * size];
        double* result = &out[row * width() + head * size];
        double sum = sinks_.empty() ? 0 : std::exp(sinks_[head]);
        for (const int position : positions) {
          const int at = position * kv_width() + head / (shape_.heads / shape_.kv_heads) * size;
          const double weight =
              std::exp(shape_.scale * std::inner_product(query, query + size, &keys_[at], 0.0));
          for (int i = 0; i < size; ++i) result[i] += weight * values_[at + i];
          sum += weight;
        }
        for (int i = 0; i < size; ++i) result[i] /= sum;
      }
    }
    return out;
  }

 private:
  int width() const { return shape_.heads * shape_.head_size; }
  int kv_width() const { return shape_.kv_heads * shape_.head_size; }

  static std::vector<float> storable(int count, std::mt19937& random) {
    std::vector<float> result(count);
    for (int i = 0; i < count; ++i)
      result[i] = (i % 32 == 9 ? 127 : static_cast<float>(random() % 255) - 127) / 128;
    return result;
  }

  double block_score(int row, int index) const {
    const auto [heads, size, block, budget] = shape_.indexer;
    double score = 0;
    for (int head = 0; head < heads; ++head) {
      const float* query = &index_queries_[(row * heads + head) * size];
      double match = 0;
      for (int i = 0; i < block * size; ++i)
        match += double{query[i % size]} * index_keys_[index * block * size + i];
      score += std::max(0.0, match);
    }
    return score;
  }

  std::vector<int> attended(int row) const {
    const indexer_shape& indexer = shape_.indexer;
    std::vector<std::pair<double, int>> ranking;
    for (int index = 0; indexer.heads > 0 && index < (row + 1) / indexer.block; ++index)
      ranking.emplace_back(-block_score(row, index), index);
    std::ranges::sort(ranking);
    std::vector<int> positions(row + 1);
    std::iota(positions.begin(), positions.end(), 0);
    for (std::size_t place = indexer.budget; place < ranking.size(); ++place)
      std::erase_if(positions,
                    [&](int position) { return position / indexer.block == ranking[place].second; });
    if (shape_.window > 0)
      std::erase_if(positions, [&](int position) { return row - position >= shape_.window; });
    return positions;
  }

  attention_shape shape_;
  std::vector<float> queries_, keys_, values_, index_queries_, index_keys_, sinks_;
};

}  // namespace

TEST_CASE("attention is a softmax over the attended positions, however the tokens are batched") {
  std::mt19937 random(7);
  const attention_shape shapes[] = {
      {.heads = 6, .kv_heads = 2, .head_size = 32, .scale = 1},
      {.heads = 1, .kv_heads = 1, .head_size = 96, .scale = 0.5F, .kv = kv_format::int8},
      {.heads = 2, .kv_heads = 1, .head_size = 32, .scale = 0.5F, .window = 200},
      {.heads = 1, .kv_heads = 1, .head_size = 512, .scale = 0.1F, .window = 5},
      {.heads = 3,
       .kv_heads = 1,
       .head_size = 64,
       .scale = 0.5F,
       .indexer = {.heads = 2, .head_size = 32, .block = 4, .budget = 20}},
  };
  for (const attention_shape& shape : shapes) {
    const attention_case problem(shape, random);
    const auto expected = problem.expected();
    for (const instruction_set isa : instruction_sets) {
      INFO(std::string(name_of(isa)), ", heads of ", shape.head_size);
      const auto whole = problem.run(isa, 2, problem.length);
      CHECK(worst_difference(whole, expected) < 1e-5);
      for (const int chunk : {1, 23}) CHECK(same_bits(problem.run(isa, 1, chunk), whole));
      CHECK(same_bits(problem.run(isa, 3, 4, pass::decode), whole));
    }
  }
}

TEST_CASE("attention over more pages than there are splits is the same in prefill and decode") {
  std::mt19937 random(9);
  const attention_case problem({.heads = 1, .kv_heads = 1, .head_size = 32, .scale = 2}, random,
                               cpu::attention_splits + 1);
  const auto whole = problem.run(instruction_set::avx512, 1, problem.length);
  CHECK(worst_difference(whole, problem.expected()) < 1e-5);
  CHECK(same_bits(problem.run(instruction_set::avx512, 2, max_window_rows, pass::decode), whole));
}

TEST_CASE("the delta kernel follows the delta rule") {
  constexpr int size = 64;
  constexpr float decay = 0.75F, beta = 0.03F;
  for (const instruction_set isa : instruction_sets) {
    std::mt19937 random(8);
    std::vector<float> matrix(size * size), out(size);
    std::vector<double> truth(size * size), expected(size);
    for (int step = 0; step < 5; ++step) {
      const auto key = random_values(size, random), value = random_values(size, random),
                 query = random_values(size, random);
      cpu::best_kernels(isa).update_delta(
          {matrix.data(), size, key.data(), value.data(), query.data(), decay, beta, out.data()});
      for (double& entry : truth) entry *= decay;
      for (int j = 0; j < size; ++j) {
        double* column = &truth[j * size];
        const double error = value[j] - std::inner_product(key.begin(), key.end(), column, 0.0);
        for (int i = 0; i < size; ++i) column[i] += key[i] * beta * error;
        expected[j] = std::inner_product(query.begin(), query.end(), column, 0.0);
      }
      CHECK(worst_difference(out, expected) < 1e-6);
    }
  }
}
