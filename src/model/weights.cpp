#include "strata/model/weights.hpp"

#include "strata/core/error.hpp"
#include "strata/os/drive_probe.hpp"
#include "strata/quant/decode.hpp"

namespace strata::detail {
namespace {

constexpr std::size_t read_ahead_bytes = 64 * mib;

range_reader open_reader(const model_description& model, task_sharer share) {
  std::vector<const file*> files;
  std::uint64_t bytes = 0;
  for (const weight_source& source : model.weights) {
    const file* shard = &source.file->shard(source.tensor->shard);
    if (std::ranges::find(files, shard) == files.end()) files.push_back(shard);
    bytes += source.tensor->bytes;
  }
  return {files, settings_for_loading(files, bytes, std::move(share))};
}

}  // namespace

weight_stream::weight_stream(const model_description& model, task_sharer share)
    : model_(model), reader_(open_reader(model, std::move(share))) {}

void weight_stream::read_ahead() {
  for (std::size_t index = returned_ + pending_.size(); index < model_.weights.size(); ++index) {
    if (pending_.size() > 1 && pending_bytes_ - pending_.front().rows.size() >= read_ahead_bytes) return;
    const weight_source& source = model_.weights[index];
    const std::size_t row_bytes = source.shape.row_bytes();
    const std::size_t bytes = row_bytes * source.shape.rows;
    const std::span room = pending_.emplace_back(pending_weight{page_buffer(bytes), bytes}).rows.bytes();
    pending_bytes_ += bytes;
    const auto [first, run, stride] = source.rows;
    std::vector<byte_range> reads;
    reads.reserve(source.shape.rows / run);
    for (int part = 0; part < source.shape.rows / run; ++part)
      reads.push_back({&source.file->shard(source.tensor->shard),
                       source.tensor->offset + row_bytes * (first + part * stride),
                       room.subspan(row_bytes * run * part, row_bytes * run), index});
    reader_.start(reads);
  }
}

const std::byte* weight_stream::next() {
  rows_ = {};
  read_ahead();
  while (pending_.front().missing_bytes > 0) {
    for (const finished_range& range : reader_.collect(true)) {
      if (!range.problem.empty()) throw error(range.problem);
      pending_[range.tag - returned_].missing_bytes -= range.bytes;
    }
  }
  rows_ = std::move(pending_.front().rows);
  pending_.pop_front();
  pending_bytes_ -= rows_.size();
  const weight_source& source = model_.weights[returned_++];
  if (!source.as_floats) return rows_.data();
  floats_.resize(static_cast<std::size_t>(source.shape.rows) * source.shape.columns);
  decode_row(source.shape.format, rows_.data(), static_cast<int>(floats_.size()), floats_.data());
  return reinterpret_cast<const std::byte*>(floats_.data());
}

dense_weights::dense_weights(carver& room, const model_description& model, const backend_sizes& sizes) {
  for (const weight_source& source : model.weights) {
    matrix placed = source.shape;
    if (source.as_floats) placed.format = weight_format::f32;
    placed.data = room.take<std::byte>(source.as_floats ? placed.row_bytes() * placed.rows
                                                        : sizes.matrix_bytes(placed));
    placed_.push_back(placed);
  }
  const auto place = [&](const std::vector<float>& values) {
    return matrix{room.take<std::byte>(sizeof(float) * values.size()), weight_format::f32, 1,
                  static_cast<int>(values.size())};
  };
  rope_ = place(model.rope_frequencies);
  sliding_rope_ = place(model.sliding_rope_frequencies);
  if (model.drafter && model.drafter->shortlist > 0)
    head_signs_ = room.take<std::uint32_t>(sign_layout::of((*this)[model.head]).size());
}

}  // namespace strata::detail
