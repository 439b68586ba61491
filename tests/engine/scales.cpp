// NVFP4 and the `.scale` tensors that come with it. Each test rewrites a golden model so that its weights
// keep their values exactly. Saving cuts the n-gram hash's multipliers to 32 bits, so the result is compared
// with a saved copy of the original, and not with the golden logits.

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "engine/goldens.hpp"
#include "gguf/edited_gguf.hpp"
#include "strata/core/half.hpp"

namespace strata::test {
namespace {

using detail::weight_format;

void add_floats(edited_gguf& file, const std::string& weights, const char* suffix,
                const std::vector<float>& values) {
  file.tensors[weights.substr(0, weights.rfind('.')) + suffix] = {
      .shape = {std::ssize(values), 1, 1, 1},
      .bytes = {reinterpret_cast<const char*>(values.data()), sizeof(float) * values.size()}};
}

/// Multiplies each matrix in a tensor of Q4_0 or Q8_0 by a power of two. Returns the scales that undo that.
std::vector<float> scale_up(edited_gguf::tensor& tensor, std::size_t seed) {
  std::vector<float> scales(tensor.shape[2]);
  for (std::size_t i = 0; i < scales.size(); ++i)
    scales[i] = std::ldexp(1.0F, -1 - static_cast<int>((seed + i) % 5));
  for (std::size_t at = 0; at < tensor.bytes.size(); at += detail::geometry_of(tensor.format).bytes) {
    detail::float16 scale{};
    std::memcpy(&scale, &tensor.bytes[at], sizeof scale);
    scale = detail::to_float16(detail::to_float(scale) / scales[at * scales.size() / tensor.bytes.size()]);
    std::memcpy(&tensor.bytes[at], &scale, sizeof scale);
  }
  return scales;
}

/// Repacks a tensor of MXFP4 experts as NVFP4, and returns each expert's scale.
std::vector<float> repack_as_nvfp4(edited_gguf::tensor& tensor) {
  constexpr std::size_t old_bytes = 17, new_bytes = 36;
  const std::size_t blocks = tensor.bytes.size() / old_bytes;
  const auto byte_of = [&](std::size_t block, int at) {
    return static_cast<unsigned char>(tensor.bytes[block * old_bytes + at]);
  };
  int top = 0;
  for (std::size_t block = 0; block < blocks; ++block) top = std::max<int>(top, byte_of(block, 0));

  std::vector<float> scales(tensor.shape[2]);
  std::string packed(blocks / 2 * new_bytes, '\0');
  for (std::size_t block = 0; block < blocks; ++block) {
    const std::size_t expert = block * scales.size() / blocks;
    const int shift = top - 14 + static_cast<int>(expert % 3), exponent = byte_of(block, 0) - shift;
    if (exponent < 1) FAIL("the block's scale is too small for E4M3");
    scales[expert] = std::ldexp(1.0F, shift - 127 + 7);
    char* to = &packed[block / 2 * new_bytes];
    for (int half = 0; half < 2; ++half) {
      const std::size_t span = block % 2 * 2 + half;
      const auto code = [&](int i) { return byte_of(block, 1 + i) >> 4 * half & 0xF; };
      to[span] = static_cast<char>(exponent << 3);
      for (int i = 0; i < 8; ++i) to[4 + 8 * span + i] = static_cast<char>(code(i) | code(i + 8) << 4);
    }
  }
  tensor.format = weight_format::nvfp4;
  tensor.bytes = packed;
  return scales;
}

void check_scaled_model(std::size_t rows) {
  const golden& model = golden_named("qwen4exp");
  edited_gguf file("qwen4exp.gguf");
  const scratch_folder folder;
  const std::filesystem::path original = file.save(folder / "original.gguf");
  std::size_t scaled = 0;
  for (auto& [name, tensor] : file.tensors) {
    const auto has = [&, &text = name](const char* part) { return text.find(part) != std::string::npos; };
    const bool is_simple = tensor.format == weight_format::q4_0 || tensor.format == weight_format::q8_0;
    if (is_simple && (has(".attn_") || has(".ssm_") || has(".ffn_") || name == "output.weight") &&
        !has("_inp"))
      add_floats(file, name, ".scale", scale_up(tensor, scaled++));
  }
  for (const char* name :
       {"blk.0.ffn_gate_exps", "blk.0.ffn_up_exps", "blk.0.ffn_down_exps", "blk.0.ffn_up_shexp", "output"})
    REQUIRE(file.tensors.contains(std::string(name) + ".scale"));

  engine_options options = test_options();
  options.expert_cache = 12;
  any_engine plain = open_engine(original, options),
             with_scales = open_engine(file.save(folder / "scaled.gguf"), options);
  const auto tokens = std::span(model.tokens).first(rows);
  for (const logits_path path : {logits_path::prompt, logits_path::decode})
    CHECK(first_difference(logits_of(plain, tokens, path), logits_of(with_scales, tokens, path)) == -1);
}

}  // namespace

TEST_CASE("smoke: a scale for each matrix and each expert is applied, wherever the expert runs") {
  check_scaled_model(has_gpu ? 3 : 40);
}

TEST_CASE("NVFP4 experts give the logits of the same weights in MXFP4") {
  const golden& model = golden_named("qwen4exp-wide");
  edited_gguf file(model.model.filename().string());
  const scratch_folder folder;
  any_engine original = open_engine(file.save(folder / "original.gguf"), test_options());
  int repacked = 0;
  for (auto& [name, tensor] : file.tensors) {
    if (tensor.format != weight_format::mxfp4) continue;
    const std::vector<float> scales = repack_as_nvfp4(tensor);
    add_floats(file, name, ".scale", scales);
    add_floats(file, name, ".input_scale", scales);
    ++repacked;
  }
  REQUIRE(repacked > 0);

  any_engine engine = open_engine(file.save(folder / "nvfp4.gguf"), test_options());
  for (const logits_path path : {logits_path::prompt, logits_path::decode}) {
    const divergence kl =
        divergence_of(logits_of(original, model.tokens, path), logits_of(engine, model.tokens, path));
    CHECK(kl.median <= model.median_limit);
    CHECK(kl.mean <= model.mean_limit);
  }
}

}  // namespace strata::test
