#include "strata/gguf/import.hpp"

#include <algorithm>
#include <cmath>

#include "strata/core/fail.hpp"
#include "strata/quant/encode.hpp"
#include "tensor_plan.hpp"
#include "tokenizer.hpp"

namespace strata::detail {
namespace {

constexpr std::int64_t chunk_weights = 1 << 16;
constexpr float largest_float16 = 65504;

/// Returns llama.cpp's `general.file_type` code for a file whose matrices are in `format`.
std::uint32_t file_type_of(weight_format format) {
  if (format == weight_format::f16) return 1;
  if (format == weight_format::q4_0) return 2;
  if (format == weight_format::q8_0) return 7;
  fail<usage_error>("a checkpoint cannot be converted to {}; choose Q8_0, F16 or Q4_0", name_of(format));
}

weight_format format_for(const planned_tensor& tensor, weight_format wanted) {
  if (tensor.keeps_f32) return weight_format::f32;
  return tensor.shape[0] % geometry_of(wanted).weights == 0 ? wanted : weight_format::f16;
}

/// Copies the default sampling settings from generation_config.json to llama.cpp's `general.sampling.` keys.
void describe_sampling(const std::filesystem::path& folder, gguf_outline& outline) {
  const json_node advice = json_node::read_if_present(folder / "generation_config.json");
  const auto copy = [&](std::string_view field, std::string_view key, double least, double most) {
    if (advice[field].present()) outline.add_real(key, static_cast<float>(advice[field].real(least, most)));
  };
  if (advice["do_sample"].flag(true)) {
    copy("temperature", "general.sampling.temp", 0, 100);
  } else {
    outline.add_real("general.sampling.temp", 0);
  }
  copy("top_p", "general.sampling.top_p", 0, 1);
  copy("min_p", "general.sampling.min_p", 0, 1);
  copy("repetition_penalty", "general.sampling.penalty_repeat", 0.01, 100);
  copy("presence_penalty", "general.sampling.penalty_present", -2, 2);
  copy("frequency_penalty", "general.sampling.penalty_freq", -2, 2);
  if (const json_node top_k = advice["top_k"]; top_k.present())  // Both -1 and 0 disable top-k.
    outline.add_count("general.sampling.top_k", std::max<std::int64_t>(top_k.integer(-1, 1 << 30), 0));
}

/// Converts the tensor to `format` a few rows at a time, and calls `write` with each portion's bytes.
template <class Write>
void convert(const planned_tensor& tensor, weight_format format, Write write) {
  const std::int64_t columns = tensor.shape[0];
  const std::int64_t chunk_rows = ceil_div(chunk_weights, columns);
  std::vector<float> weights;
  std::vector<std::byte> encoded;
  for (const row_run& run : tensor.rows) {
    for (std::int64_t row = 0; row < run.count; row += chunk_rows) {
      weights.resize(std::min(chunk_rows, run.count - row) * columns);
      run.source->read((run.first + row) * columns, weights);
      if (!std::ranges::all_of(weights, [](float weight) { return std::abs(weight) <= largest_float16; }))
        fail("{} holds a weight for {} that is not a number within 65504 of zero; download it again",
             run.source->source->path().string(), tensor.name);
      encoded.resize(bytes_of(format, weights.size()));
      encode_weights(format, weights, encoded);
      write(encoded);
    }
  }
}

}  // namespace

void import_checkpoint(const std::filesystem::path& folder, std::string_view model_name, weight_format format,
                       const std::filesystem::path& target, const progress_callback& progress) {
  const checkpoint_config config(folder);
  const safetensors checkpoint(folder);
  const std::vector<planned_tensor> tensors = plan_tensors(config, checkpoint);

  gguf_outline outline;
  outline.add_text("general.architecture", config.family.architecture);
  outline.add_text("general.name", model_name);
  outline.add_count("general.file_type", file_type_of(format));
  outline.add_count("general.quantization_version", 2);
  describe_sampling(folder, outline);
  config.describe(outline);
  describe_tokenizer(folder, config, outline);
  if (!config.rope_divisors.empty())
    outline.add_tensor("rope_freqs.weight", weight_format::f32, std::array{config.head_size / 2});
  for (const planned_tensor& tensor : tensors)
    outline.add_tensor(tensor.name, format_for(tensor, format), tensor.shape);

  const std::string task = fmt::format("Converting {} to {}", model_name, name_of(format));
  const std::uint64_t total = outline.data_size();
  std::uint64_t done = 0;
  gguf_writer writer(target, outline);
  writer.write(std::as_bytes(std::span(config.rope_divisors)));
  for (const planned_tensor& tensor : tensors) {
    if (progress) progress(task, done, total);
    convert(tensor, format_for(tensor, format), [&](std::span<const std::byte> bytes) {
      writer.write(bytes);
      done += bytes.size();
    });
  }
  writer.finish();
  if (progress) progress(task, total, total);
}

}  // namespace strata::detail
