// Runs experts on the CPU. The threads split each expert by weight rows, in two parallel loops: one for the
// gate and up matrices, and one for the down matrix.

#include <algorithm>
#include <thread>

#include "cpu/matmul.hpp"
#include "cpu/task_size.hpp"
#include "cpu/vectors.hpp"

namespace strata::detail::cpu {
namespace {

/// Offsets and sizes, in bytes, of the scratch memory for one selection (one token's use of one expert).
struct selection_layout {
  explicit selection_layout(const expert_shape& shape)
      : up_input(shape.up == shape.gate ? 0 : prepared_bytes(shape.gate, shape.width)),
        input_bytes(up_input + prepared_bytes(shape.up, shape.width)),
        down_input(prepared_bytes(weight_format::f32, shape.inner)),
        hidden_bytes(down_input + prepared_bytes(shape.down, shape.inner)) {}

  std::size_t up_input, input_bytes;     ///< The input, quantised for gate's format and then for up's.
  std::size_t down_input, hidden_bytes;  ///< The hidden values, as floats and then quantised for down.
};

}  // namespace

/// Collects runs, each an expert with some of the tokens that selected it, until they fill the scratch
/// memory. `flush` then computes them all.
class matmuls::expert_batch {
 public:
  expert_batch(matmuls& owner, const host_experts_op& op, const std::function<void()>& meanwhile)
      : owner_(owner),
        op_(op),
        meanwhile_(meanwhile),
        shape_(op.shape),
        layout_(op.shape),
        gate_rows_(owner.kernels_.band_rows),
        gate_tasks_(ceil_div(shape_.inner, gate_rows_)),
        down_rows_(rows_per_task(owner.kernels_, bytes_of(shape_.down, shape_.inner))),
        down_tasks_(ceil_div(shape_.width, down_rows_)) {
    owner_.input_slots_.assign(op.input_rows, -1);
    owner_.used_inputs_.clear();
    owner_.runs_.clear();
  }

  void add(const host_expert& run) {
    if ((selections_ + run.row_count) * (layout_.input_bytes + layout_.hidden_bytes) > scratch_limit) flush();
    owner_.runs_.push_back({run, selections_});
    selections_ += run.row_count;
    for (int row = 0; row < run.row_count; ++row) {
      int& slot = owner_.input_slots_[run.rows[row].input];
      if (slot >= 0) continue;
      slot = static_cast<int>(owner_.used_inputs_.size());
      owner_.used_inputs_.push_back(run.rows[row].input);
    }
  }

  void flush() {
    const int inputs = static_cast<int>(owner_.used_inputs_.size());
    inputs_ = owner_.scratch(inputs * layout_.input_bytes + selections_ * layout_.hidden_bytes);
    hidden_ = inputs_ + inputs * layout_.input_bytes;

    for_each_light(owner_.pool_, inputs, shape_.width, [&](int slot) { prepare_input(slot); });
    if (op_.first_rows > 0) {
      multiply_first_rows();
    } else {
      share(runs() * gate_tasks_, [&](int task) { gate_and_up(task); });
      for_each_light(owner_.pool_, selections_, shape_.inner,
                     [&](int selection) { prepare_hidden(selection); });
      share(runs() * down_tasks_, [&](int task) { down(task); });
    }

    for (const int input : owner_.used_inputs_) owner_.input_slots_[input] = -1;
    owner_.used_inputs_.clear();
    owner_.runs_.clear();
    selections_ = 0;
  }

 private:
  void share(int tasks, auto work) const {
    owner_.pool_.for_each(tasks, [&, caller = std::this_thread::get_id()](int task) {
      if (meanwhile_ && std::this_thread::get_id() == caller) meanwhile_();
      work(task);
    });
  }

  int runs() const { return static_cast<int>(owner_.runs_.size()); }
  std::byte* hidden_of(int selection) const { return hidden_ + selection * layout_.hidden_bytes; }
  float* hidden_values(int selection) const { return reinterpret_cast<float*>(hidden_of(selection)); }

  const std::byte* gate_weights(int task) const {
    return owner_.runs_[task / gate_tasks_].expert.gate +
           task % gate_tasks_ * gate_rows_ * bytes_of(shape_.gate, shape_.width);
  }
  const std::byte* down_weights(int task) const {
    return owner_.runs_[task / down_tasks_].expert.down +
           task % down_tasks_ * down_rows_ * bytes_of(shape_.down, shape_.inner);
  }

  /// The weights to prefetch during a task's up matmul: those of the thread's next task or, after its last
  /// one, those of its first task in the down loop.
  const std::byte* weights_after_up(int task) const {
    const thread_pool& pool = owner_.pool_;
    const int tasks = runs() * gate_tasks_;
    const int thread = static_cast<int>(static_cast<long long>(task) * pool.size() / tasks);
    if (task + 1 < pool.first_of(thread + 1, tasks)) return gate_weights(task + 1);
    return down_weights(std::min(pool.first_of(thread, runs() * down_tasks_), runs() * down_tasks_ - 1));
  }

  void prepare_input(int slot) const {
    const float* values = op_.inputs + static_cast<std::size_t>(owner_.used_inputs_[slot]) * shape_.width;
    std::byte* out = inputs_ + slot * layout_.input_bytes;
    owner_.kernels_.prepare(shape_.gate, values, shape_.width, out);
    if (shape_.up != shape_.gate)
      owner_.kernels_.prepare(shape_.up, values, shape_.width, out + layout_.up_input);
  }

  void gate_and_up(int task) const {
    const kernel_set& kernels = owner_.kernels_;
    const expert_run& run = owner_.runs_[task / gate_tasks_];
    const int count = run.expert.row_count;
    const int first = task % gate_tasks_ * gate_rows_, rows = std::min(gate_rows_, shape_.inner - first);
    const std::byte* up_weights = run.expert.up + first * bytes_of(shape_.up, shape_.width);

    alignas(64) float gates[max_inputs][max_band_rows], ups[max_inputs][max_band_rows];
    const std::byte* inputs[max_inputs];
    float* outputs[max_inputs];
    for (int i = 0; i < count; ++i) {
      inputs[i] = inputs_ + owner_.input_slots_[run.expert.rows[i].input] * layout_.input_bytes;
      outputs[i] = gates[i];
      __builtin_prefetch(hidden_values(run.first_selection + i) + first, 1);
    }
    kernels.multiply(
        {shape_.gate, gate_weights(task), rows, shape_.width, inputs, outputs, count, true, up_weights});
    for (int i = 0; i < count; ++i) {
      inputs[i] += layout_.up_input;
      outputs[i] = ups[i];
    }
    kernels.multiply(
        {shape_.up, up_weights, rows, shape_.width, inputs, outputs, count, true, weights_after_up(task)});
    for (int i = 0; i < count; ++i) {
      const expert_biases& biases = run.expert.biases;
      if (biases.gate_scales) scale_by(gates[i], *biases.gate_scales, rows);
      if (biases.up_scales) scale_by(ups[i], *biases.up_scales, rows);
      if (biases.gate) {
        add_scaled(gates[i], 1, biases.gate + first, rows);
        add_scaled(ups[i], 1, biases.up + first, rows);
      }
      kernels.activate(shape_.activation, gates[i], ups[i], rows,
                       hidden_values(run.first_selection + i) + first);
    }
  }

  /// See `host_experts_op::first_rows`.
  void multiply_first_rows() const {
    const int of_gate = std::min(op_.first_rows, shape_.inner), gate_tasks = ceil_div(of_gate, gate_rows_);
    const int tasks = gate_tasks + ceil_div(op_.first_rows - of_gate, gate_rows_);
    share(runs() * tasks, [&](int task) {
      const host_expert& expert = owner_.runs_[task / tasks].expert;
      const bool is_up = task % tasks >= gate_tasks;
      const int first = (task % tasks - (is_up ? gate_tasks : 0)) * gate_rows_;
      const int rows = std::min(gate_rows_, (is_up ? op_.first_rows - of_gate : of_gate) - first);
      const weight_format format = is_up ? shape_.up : shape_.gate;
      const std::size_t row_bytes = bytes_of(format, shape_.width);
      const std::byte* weights = (is_up ? expert.up : expert.gate) + first * row_bytes;
      const std::byte* inputs[max_inputs];
      float* outputs[max_inputs];
      for (int i = 0; i < expert.row_count; ++i) {
        const auto [input, output] = expert.rows[i];
        inputs[i] =
            inputs_ + owner_.input_slots_[input] * layout_.input_bytes + (is_up ? layout_.up_input : 0);
        outputs[i] = op_.outputs + (std::size_t{2} * output + (is_up ? 1 : 0)) * shape_.inner + first;
      }
      owner_.kernels_.multiply({format, weights, rows, shape_.width, inputs, outputs, expert.row_count, true,
                                weights + rows * row_bytes});
    });
  }

  void prepare_hidden(int selection) const {
    owner_.kernels_.prepare(shape_.down, hidden_values(selection), shape_.inner,
                            hidden_of(selection) + layout_.down_input);
  }

  void down(int task) const {
    const expert_run& run = owner_.runs_[task / down_tasks_];
    const int first = task % down_tasks_ * down_rows_;
    const std::byte* inputs[max_inputs];
    float* outputs[max_inputs];
    for (int i = 0; i < run.expert.row_count; ++i) {
      inputs[i] = hidden_of(run.first_selection + i) + layout_.down_input;
      outputs[i] = op_.outputs + static_cast<std::size_t>(run.expert.rows[i].output) * shape_.width + first;
    }
    owner_.kernels_.multiply({shape_.down, down_weights(task), std::min(down_rows_, shape_.width - first),
                              shape_.inner, inputs, outputs, run.expert.row_count, true,
                              down_weights(std::min(task + 1, runs() * down_tasks_ - 1))});
  }

  matmuls& owner_;
  const host_experts_op& op_;
  const std::function<void()>& meanwhile_;
  const expert_shape shape_;
  const selection_layout layout_;
  const int gate_rows_, gate_tasks_, down_rows_, down_tasks_;
  int selections_ = 0;
  std::byte* inputs_ = nullptr;
  std::byte* hidden_ = nullptr;
};

void matmuls::run_experts(const host_experts_op& op, const std::function<void()>& meanwhile) {
  if (op.expert_count == 0) return;
  expert_batch batch(*this, op, meanwhile);
  for (int index = 0; index < op.expert_count; ++index) {
    const host_expert& expert = op.experts[index];
    if (expert.row_count == 0) continue;
    const int even_rows = ceil_div(expert.row_count, ceil_div(expert.row_count, max_inputs));
    for (int first = 0; first < expert.row_count; first += even_rows)
      batch.add({expert.gate, expert.up, expert.down, expert.rows + first,
                 std::min(even_rows, expert.row_count - first), expert.biases});
  }
  batch.flush();
}

}  // namespace strata::detail::cpu
