#pragma once

// The tiny models in tests/data/models with their reference logits, and helpers to compare logits.

#include <span>
#include <string>
#include <vector>

#include "strata/any_engine.hpp"

namespace strata::test {

using token_list = std::vector<token_id>;
using logit_rows = std::vector<std::vector<float>>;

/// Whether the program was linked with a GPU back end, real or emulated.
extern const bool has_gpu;

struct golden {
  std::string name;
  std::filesystem::path model;
  token_list tokens;
  logit_rows logits;
  double median_limit, mean_limit;
};

const std::vector<golden>& all_goldens();
const golden& golden_named(std::string_view name);

/// Reads a float16 matrix from a NumPy .npy file.
logit_rows read_logits(const std::filesystem::path& path, std::size_t columns);

/// Returns options that are small enough for any machine, with speculative decoding off.
engine_options test_options();

logit_rows logits_of(any_engine& engine, std::span<const token_id> tokens, logits_path path,
                     engine_counters* counters = nullptr);

/// The median and mean of KL(expected || actual) over all positions.
struct divergence {
  double median, mean;
};
divergence divergence_of(const logit_rows& expected, const logit_rows& actual);

/// Returns the first row that is not bit-identical, or -1 if there is none.
int first_difference(const logit_rows& a, const logit_rows& b);

}  // namespace strata::test
