#include "cpu/matmul.hpp"

#include <algorithm>
#include <cstring>

#include "cpu/task_size.hpp"
#include "cpu/vectors.hpp"
#include "strata/quant/arithmetic.hpp"

namespace strata::detail::cpu {
namespace {

/// Splits a projection (one input times several matrices) into tasks of a few weight rows each. It also lays
/// out each token's scratch row, which holds the input prepared once for each distinct weight format.
class projection_plan {
 public:
  projection_plan(const kernel_set& kernels, const project_op& op) : kernels_(kernels), op_(op) {
    for (int index = 0; index < op.count; ++index) {
      const matrix& weights = op.targets[index].weights;
      int twin = 0;
      while (op.targets[twin].weights.format != weights.format) ++twin;
      const int rows = rows_per_task(kernels, weights.row_bytes());
      targets_[index] = {twin == index, twin == index ? row_bytes_ : targets_[twin].offset, tasks_, rows};
      if (twin == index) row_bytes_ += prepared_bytes(weights.format, columns());
      tasks_ += ceil_div(weights.rows, rows);
    }
  }

  int columns() const { return op_.targets[0].weights.columns; }
  std::size_t row_bytes() const { return row_bytes_; }
  int tasks() const { return tasks_; }

  void prepare(std::size_t row, std::byte* out) const {
    constexpr int stretch = 4 * group_weights;
    for (int first = 0; first < columns(); first += stretch) {
      const int count = std::min(stretch, columns() - first);
      const float* values = op_.input + row * columns() + first;
      float gated[stretch];
      if (op_.gate != nullptr) {
        kernels_.activate(op_.activation, op_.gate + row * columns() + first, values, count, gated);
        values = gated;
      }
      for (int index = 0; index < op_.count; ++index) {
        const weight_format format = op_.targets[index].weights.format;
        if (targets_[index].prepares)
          kernels_.prepare(format, values, count,
                           out + targets_[index].offset + prepared_bytes(format, first));
      }
    }
  }

  void multiply(int task, const std::byte* prepared, std::size_t first_row, int rows) const {
    const slice part = slice_of(task);
    const auto& [weights, out, bias, squashes] = op_.targets[part.target];
    const std::byte* inputs[max_inputs];
    float* outputs[max_inputs];
    for (int row = 0; row < rows; ++row) {
      inputs[row] = prepared + row * row_bytes_ + targets_[part.target].offset;
      outputs[row] = out + (first_row + row) * weights.rows + part.first;
    }
    kernels_.multiply({weights.format, part.weights, part.count, columns(), inputs, outputs, rows, false,
                       slice_of(std::min(task + 1, tasks_ - 1)).weights});
    for (int row = 0; weights.scale != 1 && row < rows; ++row)
      scale_by(outputs[row], weights.scale, part.count);
    for (int row = 0; bias && row < rows; ++row) {
      if (squashes)
        std::transform(outputs[row], outputs[row] + part.count, outputs[row],
                       [](float x) { return sigmoid(x); });
      add_scaled(outputs[row], 1, bias + part.first, part.count);
    }
  }

 private:
  struct target {
    bool prepares;  ///< True for the first matrix of each format. Later ones reuse its prepared input.
    std::size_t offset;
    int first_task;
    int task_rows;
  };

  struct slice {
    int target, first, count;
    const std::byte* weights;
  };

  slice slice_of(int task) const {
    int index = op_.count - 1;
    while (targets_[index].first_task > task) --index;
    const matrix& weights = op_.targets[index].weights;
    const int first = (task - targets_[index].first_task) * targets_[index].task_rows;
    return {index, first, std::min(targets_[index].task_rows, weights.rows - first),
            weights.data + first * weights.row_bytes()};
  }

  const kernel_set& kernels_;
  const project_op& op_;
  target targets_[max_projections];
  std::size_t row_bytes_ = 0;
  int tasks_ = 0;
};

}  // namespace

void matmuls::load_matrix(const matrix& weights, const std::byte* gguf_bytes) {
  constexpr std::size_t stretch = 1 << 20;
  const std::size_t bytes = matrix_bytes(weights);
  pool_.for_each(static_cast<int>(ceil_div(bytes, stretch)), [&](int index) {
    const std::size_t first = index * stretch;
    std::memcpy(weights.data + first, gguf_bytes + first, std::min(stretch, bytes - first));
  });
}

void matmuls::project(int rows, const project_op& op) {
  const projection_plan plan(kernels_, op);
  if (plan.tasks() == 0) return;
  const int batch_rows = static_cast<int>(std::max<std::size_t>(1, scratch_limit / plan.row_bytes()));
  std::byte* prepared = scratch(std::min(rows, batch_rows) * plan.row_bytes());

  for (int first = 0; first < rows; first += batch_rows) {
    const int count = std::min(batch_rows, rows - first);
    for_each_light(pool_, count, plan.columns(),
                   [&](int row) { plan.prepare(first + row, prepared + row * plan.row_bytes()); });

    // Split the tokens into sets of about 256 KiB of prepared inputs, so that a set stays in a core's cache
    // while the weights stream past.
    const int set_rows =
        static_cast<int>(std::clamp<std::size_t>((256 << 10) / plan.row_bytes(), 24, max_inputs));
    const int even_rows = ceil_div(count, ceil_div(count, set_rows));
    pool_.for_each(ceil_div(count, even_rows) * plan.tasks(), [&](int task) {
      const int set = task / plan.tasks();
      const int begin = set * even_rows, end = std::min(count, begin + even_rows);
      plan.multiply(task % plan.tasks(), prepared + begin * plan.row_bytes(), first + begin, end - begin);
    });
  }
}

/// A task takes one head of a batch of tokens.
void matmuls::project(int rows, const project_heads_op& op) {
  const matrix& weights = op.weights;
  const int head_rows = weights.rows / op.heads;
  const std::size_t input_bytes = prepared_bytes(weights.format, weights.columns);
  const int batch_rows = static_cast<int>(
      std::clamp<std::size_t>(scratch_limit / (input_bytes * op.heads), 1, std::min(rows, max_inputs)));
  std::byte* prepared = scratch(input_bytes * op.heads * batch_rows);
  for (int first = 0; first < rows; first += batch_rows) {
    const int count = std::min(batch_rows, rows - first);
    pool_.for_each(op.heads, [&](int head) {
      const std::byte* inputs[max_inputs];
      float* outputs[max_inputs];
      for (int i = 0; i < count; ++i) {
        const int cell = (first + i) * op.heads + head;
        std::byte* own = prepared + (head * batch_rows + i) * input_bytes;
        kernels_.prepare(weights.format, row_of(op.input, cell, weights.columns), weights.columns, own);
        inputs[i] = own;
        outputs[i] = row_of(op.out, cell, head_rows);
      }
      const std::byte* own = weights.data + weights.row_bytes() * head * head_rows;
      kernels_.multiply({weights.format, own, head_rows, weights.columns, inputs, outputs, count, true, own});
    });
  }
}

std::byte* matmuls::scratch(std::size_t bytes) {
  const std::size_t lines = ceil_div(bytes, sizeof(cache_line));
  if (lines > scratch_.size()) {
    scratch_ = std::vector<cache_line>();
    scratch_.resize(lines);
  }
  return reinterpret_cast<std::byte*>(scratch_.data());
}

}  // namespace strata::detail::cpu
