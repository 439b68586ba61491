#pragma once

#include <cmath>
#include <cstring>
#include <map>

#include "strata/model/forward.hpp"
#include "strata/model/lookups.hpp"
#include "strata/model/pooling.hpp"
#include "strata/moe/offload/decode_experts.hpp"
#include "strata/routing/comparison.hpp"
#include "strata/runtime/stage/arena.hpp"
#include "strata/runtime/stage/stage.hpp"

namespace strata::detail {

/// Runs decode steps through a stage's layers or its draft layer. If the back end supports CUDA graphs, one
/// graph for each kind and size of step is captured at load time.
///
/// A graph's kernels wait for the host to serve expert cache misses, but only for a short time. If the host
/// takes longer, for example on a disk read, the step times out and is redone in segmented mode, where the
/// host waits for the GPU at each layer and the GPU never waits for the host.
template <backend Backend>
class device_decode final : public stage_decode, public stage_draft {
 public:
  /// Each step writes its routing override to `request_routing`. The stage's router uses it whenever it is
  /// set.
  device_decode(loaded_stage<Backend>& loaded, stage_arena<Backend>& arena,
                std::optional<routing::tunable>& request_routing)
      : loaded_(loaded),
        arena_(arena),
        request_routing_(request_routing),
        device_(*loaded.device),
        model_(loaded.model),
        step_(loaded.step),
        uses_graphs_(graph_backend<Backend> && loaded.options.steps == step_mode::recorded),
        experts_(loaded.tiers, loaded.make_planner(), setup(), loaded.counters.decode) {
    if (uses_graphs_ && !only_embeds(model_)) capture_all();
  }

  void start(step_request& step) override {
    arena_.take_turn(this);
    running_ = &step;
    replays_ = uses_graphs_ && segmented_steps_left_ == 0;
    if (segmented_steps_left_ > 0) --segmented_steps_left_;
    is_redo_ = false;
    launch(step);
  }

  bool serve() override {
    step_request& step = *running_;
    for (; next_moe_layer_ < model_.trunk_moe_layers() && !experts_.has_timed_out(); ++next_moe_layer_) {
      if (!experts_.posted(next_moe_layer_)) return false;
      experts_.serve_replayed_layer(next_moe_layer_, step.rows);
    }
    if (!std::exchange(marked_, true)) {
      ended_ = device_.mark(queue::compute);
      // Fill the draft layer's KV cache for the step's tokens while the host samples. An entry depends on the
      // next token, so each sequence's last entry is written again by its first draft.
      if (model_.drafter && (step.is_followed || step.rows > std::ssize(step.parts)))
        run(shape_of(work::draft_kv, step));
    }
    if (!experts_.has_timed_out()) experts_.use_idle_pcie();
    if (!device_.reached(ended_)) return false;
    experts_.close_step();
    if (experts_.has_timed_out()) {
      note_timeout();
      replays_ = false;
      is_redo_ = true;
      launch(step);
      return false;
    }
    if (replays_ && ++steps_since_timeout_ == steps_to_reset_backoff) recent_timeouts_ = 0;
    if (!model_.head) loaded_.pinned.handed.copy_to(step.handed->rows(), step.rows, std::memcpy);
    return true;
  }

  void keep_tail(int sequence, int row) override {
    if (!model_.drafter) return;
    arena_.take_turn(this);
    const state_range tail = model_.drafter->tail;
    device_.copy(queue::compute, arena_.state(sequence) + tail.offset, step_.trunk.from(row).residual,
                 tail.bytes);
  }

  /// A draft that times out is not redone: a wrong draft is simply rejected by verification.
  void draft(step_request& step, bool first) override {
    if (!model_.drafter) return;
    arena_.take_turn(this);
    replays_ = uses_graphs_ && segmented_steps_left_ == 0;
    is_redo_ = false;
    const state_range tail = model_.drafter->tail;
    open(step);
    auto* source = reinterpret_cast<std::byte*>(step_.draft_source);
    for (int row = 0; first && row < step.rows; ++row)
      device_.copy(queue::compute, source + row * tail.bytes,
                   arena_.state(step.parts[row].sequence) + tail.offset, tail.bytes);
    run(shape_of(work::draft, step));
    if (replays_ && !model_.experts.empty())
      experts_.serve_replayed_layer(model_.trunk_moe_layers(), step.rows);
    for (const fence drafted = device_.mark(queue::compute); !device_.reached(drafted);)
      experts_.use_idle_pcie();
    experts_.close_step();
    if (experts_.has_timed_out()) note_timeout();
    for (int row = 0; row < step.rows && uses_shortlists(step.rows); ++row) {
      token_id& best = loaded_.pinned.best[row].best[0].token;
      best = loaded_.pinned.shortlists[row * step_.short_head.rows + best];
    }
  }

  /// After a host failure, releases kernels that are waiting for the host, so that the step can end.
  void abandon() { experts_.raise_alarm(); }

 private:
  static constexpr int steps_to_reset_backoff = 256;

  /// What a graph computes: the main model's layers, only the draft layer's KV entries, or a whole draft.
  enum class work { trunk, draft_kv, draft };

  struct step_shape {
    work kind;
    int rows, segments;

    auto operator<=>(const step_shape&) const = default;
  };

  using graph_cache = std::map<step_shape, std::function<void()>>;

  /// Returns how many layers ahead experts are predicted. Looking further than one layer serves only to
  /// prefetch from disk.
  int predictions() const {
    if (!loaded_.options.look_ahead) return 0;
    return loaded_.plan.reads_ahead ? max_predictions : 1;
  }

  bool uses_shortlists(int sequences) const {
    return step_.short_head.rows > 0 && sequences <= max_shortlists;
  }

  decode_setup setup() const {
    decode_setup setup{step_.inputs.table,   step_.inputs.ticket,       step_.work_list,
                       model_.shape.experts, model_.trunk_moe_layers(), loaded_.plan.complete,
                       predictions()};
    if (loaded_.plan.divides_experts) setup.divided_expert = step_.divided_expert;
    if (loaded_.options.on_routing)
      setup.on_selections = [&loaded = loaded_](int moe_layer, std::span<const std::int32_t> selections,
                                                int top_k) {
        loaded.options.on_routing(loaded.first_moe_layer + moe_layer, selections, top_k);
      };
    return setup;
  }

  /// Returns the number of segments (one per sequence) to launch a step with. Unused segments may be empty,
  /// so one graph per token count serves every batch of two or more sequences.
  int segments_of(int rows, int parts) const {
    return uses_graphs_ && parts > 1 ? std::min(rows, loaded_.plan.step_sequences()) : parts;
  }

  step_shape shape_of(work kind, const step_request& step) const {
    return {kind, step.rows, segments_of(step.rows, static_cast<int>(step.parts.size()))};
  }

  void capture_all() {
    const memory_plan& plan = loaded_.plan;
    const auto capture_window = [&](int rows, int segments) {
      graph_for(graphs_, {work::trunk, rows, segments});
      if (model_.drafter) graph_for(graphs_, {work::draft_kv, rows, segments});
    };
    for (int rows = 1; rows <= plan.window_rows; ++rows) capture_window(rows, 1);
    for (int rows = 2; plan.batch > 1 && rows <= plan.step_rows; ++rows)
      capture_window(rows, segments_of(rows, 2));
    for (int rows = 1; model_.drafter && rows <= plan.step_sequences(); ++rows)
      graph_for(graphs_, {work::draft, rows, rows});
  }

  /// Returns a function that replays the graph for `shape`, and captures that graph if `kept` lacks it.
  const std::function<void()>& graph_for(graph_cache& kept, const step_shape& shape) {
    std::function<void()>& replay = kept[shape];
    if constexpr (graph_backend<Backend>) {
      if (replay) return replay;
      experts_.set_capturing(true);
      replay = [this, steps = device_.capture([&] { enqueue(shape); })] { device_.replay(steps); };
      experts_.set_capturing(false);
    }
    return replay;
  }

  /// Runs one step, from a graph if possible. Graphs for per-request routing are captured on first use, and
  /// are kept until a request with different routing needs its own.
  void run(const step_shape& shape) {
    if (!replays_) return enqueue(shape);
    if (!request_routing_ || shape.kind == work::draft_kv) return graph_for(graphs_, shape)();
    if (!same_routing(captured_routing_, request_routing_)) request_graphs_.clear();
    captured_routing_ = request_routing_;
    graph_for(request_graphs_, shape)();
  }

  void launch(const step_request& step) {
    open(step);
    if (!step.ngram_rows.empty())
      std::ranges::copy(step.ngram_rows, loaded_.pinned.inputs.ngram_rows(model_, step.rows));
    if (model_.first_layer > 0) step.handed->rows().copy_to(loaded_.pinned.handed, step.rows, std::memcpy);
    run(shape_of(work::trunk, step));
    next_moe_layer_ = replays_ ? 0 : model_.trunk_moe_layers();
    marked_ = false;
  }

  /// Exponential backoff: after the nth recent timeout, the next 2^(n-1) - 1 steps run segmented, not as
  /// graphs.
  void note_timeout() {
    constexpr int most_doublings = 10;
    segmented_steps_left_ = (1 << std::min(recent_timeouts_++, most_doublings)) - 1;
    steps_since_timeout_ = 0;
    ++loaded_.counters.timed_out_steps;
  }

  /// Writes the step's inputs to the pinned buffer from which the device copies them.
  void open(const step_request& step) {
    const step_inputs& inputs = loaded_.pinned.inputs;
    request_routing_ = step.routing;
    *inputs.ticket = experts_.open_step();
    std::fill_n(inputs.segments, loaded_.plan.step_sequences(), segment{.first_row = step.rows});
    int row = 0;
    for (segment* next = inputs.segments; const window_part& part : step.parts) {
      // Redoing a step overwrites what the timed-out attempt wrote, since that is indexed by position. But
      // the attempt also advanced this stage's gated delta net state to the window's start. That update was
      // correct, and must not be applied twice.
      const int applied = is_redo_ && !part.provisional ? part.position : part.applied;
      const std::ptrdiff_t rope_list = (next - inputs.segments) * step_inputs::rope_stride;
      const bool has_pictures = part.rope && part.rope->has_pictures();
      if (has_pictures) part.rope->list(part.position, part.rows, inputs.rope + rope_list);
      *next++ = {arena_.state(part.sequence),
                 arena_.page_table(part.sequence),
                 row,
                 part.rows,
                 part.position,
                 applied,
                 part.provisional ? 1 : 0,
                 has_pictures ? step_.inputs.rope + rope_list + rope_history : nullptr};
      row += part.rows;
    }
    std::ranges::copy(step.embeddings, inputs.embeddings);
  }

  void enqueue(const step_shape& shape) {
    if (shape.kind != work::draft_kv) enqueue_inputs(shape.rows);
    const window rows{pass::decode, shape.rows, model_.context, shape.segments, step_.inputs.segments};
    forward<Backend> pass(device_, model_, loaded_.weights, step_.scratch,
                          shape.kind == work::trunk ? step_.trunk : step_.draft, rows);
    if (shape.kind == work::trunk) return enqueue_trunk(pass, shape.rows);
    if (!model_.drafter) return;
    if (shape.kind == work::draft) return enqueue_draft(pass, *model_.drafter, shape.rows);
    pass.embed_for_draft(*model_.drafter, step_.trunk.residual,
                         step_.inputs.embeddings + embedding_bytes(model_));
    pass.store_keys(model_.drafter->body);
  }

  void enqueue_inputs(int rows) {
    const auto begin = [&](const step_inputs& inputs) {
      return loaded_.plan.complete ? reinterpret_cast<std::byte*>(inputs.ticket)
                                   : reinterpret_cast<std::byte*>(inputs.table);
    };
    const step_inputs& pinned = loaded_.pinned.inputs;
    device_.copy(queue::compute, begin(step_.inputs), begin(pinned),
                 pinned.end(model_, rows) - begin(pinned));
  }

  void enqueue_trunk(forward<Backend>& pass, int rows) {
    const auto copy = [&](void* to, const void* from, std::size_t bytes) {
      device_.copy(queue::compute, to, from, bytes);
    };
    if (model_.first_layer == 0) {
      pass.embed(step_.inputs.embeddings);
    } else {
      loaded_.pinned.handed.copy_to(step_.trunk, rows, copy);
      pass.resume_after_layer();
    }
    for (const layer& next : model_.layers) {
      pass.run_mixer(next, step_.inputs.ngram_rows(model_, rows));
      pass.run_feed_forward(next, experts_);
    }
    if (model_.head) return pass.run_head(step_.logits, loaded_.pinned.best);
    step_.trunk.copy_to(loaded_.pinned.handed, rows, copy);
  }

  void enqueue_draft(forward<Backend>& pass, const draft_layer& drafter, int rows) {
    pass.embed_for_draft(drafter, step_.draft_source, step_.inputs.embeddings);
    pass.run_mixer(drafter.body, nullptr);
    pass.run_feed_forward(drafter.body, experts_);
    if (uses_shortlists(rows)) {
      pass.run_shortlisted_draft_head(drafter, step_.short_head, loaded_.pinned.shortlists, step_.logits,
                                      loaded_.pinned.best);
    } else {
      pass.run_draft_head(drafter, step_.logits, loaded_.pinned.best);
    }
    device_.copy(queue::compute, step_.draft_source, step_.draft.residual, rows * drafter.tail.bytes);
  }

  loaded_stage<Backend>& loaded_;
  stage_arena<Backend>& arena_;
  std::optional<routing::tunable>& request_routing_;
  Backend& device_;
  const model_description& model_;
  const step_memory& step_;
  bool uses_graphs_;
  decode_experts<Backend> experts_;
  /// The graphs for the engine's routing, and those for the per-request routing in `captured_routing_`.
  graph_cache graphs_, request_graphs_;
  std::optional<routing::tunable> captured_routing_;

  int recent_timeouts_ = 0;
  std::int64_t steps_since_timeout_ = 0;
  int segmented_steps_left_ = 0;

  // The step that is running.
  bool replays_ = false;
  bool is_redo_ = false;
  step_request* running_ = nullptr;
  int next_moe_layer_ = 0;
  bool marked_ = false;
  fence ended_;
};

}  // namespace strata::detail
