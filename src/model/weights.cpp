#include "strata/model/weights.hpp"

#include "strata/quant/decode.hpp"

namespace strata::detail {

dense_weights::dense_weights(carver& room, const model_description& model, const backend_sizes& sizes) {
  for (const weight_source& source : model.weights) {
    matrix placed = source.shape;
    if (source.as_floats) placed.format = weight_format::f32;
    placed.data = room.take<std::byte>(source.as_floats ? placed.row_bytes() * placed.rows
                                                        : sizes.matrix_bytes(placed));
    placed_.push_back(placed);
  }
  rope_ = {nullptr, weight_format::f32, 1, static_cast<int>(model.rope_frequencies.size())};
  rope_.data = room.take<std::byte>(rope_.row_bytes());
}

void dense_weights::read(const weight_source& source, std::vector<std::byte>& bytes) {
  const std::size_t row_bytes = source.shape.row_bytes();
  const auto [first, run, stride] = source.rows;
  bytes.resize(std::max(bytes.size(), row_bytes * source.shape.rows));
  for (int piece = 0; piece < source.shape.rows / run; ++piece)
    source.file->read(*source.tensor, row_bytes * (first + piece * stride),
                      std::span(bytes).subspan(row_bytes * run * piece, row_bytes * run));
  if (!source.as_floats) return;

  std::vector<float> values(static_cast<std::size_t>(source.shape.rows) * source.shape.columns);
  decode_row(source.shape.format, bytes.data(), static_cast<int>(values.size()), values.data());
  bytes.resize(std::max(bytes.size(), sizeof(float) * values.size()));
  std::ranges::copy(std::as_bytes(std::span(values)), bytes.begin());
}

}  // namespace strata::detail
