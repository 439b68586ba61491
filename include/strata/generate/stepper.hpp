#pragma once

#include "strata/experts/decode_experts.hpp"
#include "strata/generate/draft_vocabulary.hpp"
#include "strata/generate/loaded_model.hpp"
#include "strata/model/forward.hpp"
#include "strata/model/lookups.hpp"

namespace strata::detail {

/// Runs decode windows through the trunk or the draft layer. Where the back end can, each width of each is
/// recorded once, at the start.
template <backend Backend>
class stepper {
 public:
  explicit stepper(loaded_model<Backend>& loaded)
      : loaded_(loaded),
        device_(*loaded.device),
        model_(loaded.model),
        experts_(loaded.ladder, loaded.make_planner(),
                 {loaded.step.inputs.table, loaded.step.inputs.ticket, loaded.step.ledger,
                  model_.trunk_banks(), loaded.plan.complete, loaded.options.look_ahead},
                 loaded.counters.decode) {
    if (loaded.options.steps == step_mode::recorded) record();
  }

  /// Runs the last `rows` tokens of `text`, whose delta nets hold the positions before `applied`.
  void run_trunk(std::span<const token_id> text, int rows, int applied) {
    const step_inputs& inputs = loaded_.pinned.inputs;
    const int position = static_cast<int>(text.size()) - rows;
    open_step(text.last(rows), position, applied);
    if (model_.ngram_table.tensor)
      device_.for_each(rows, [&](int row) {
        read_ngram_rows(model_, text.first(position + row + 1),
                        inputs.ngram_rows + row * ngram_bytes(model_));
      });
    if (trunk_replays_.empty()) {
      queue_trunk(rows);
    } else {
      trunk_replays_[rows - 1]();
      for (int bank = 0; bank < model_.trunk_banks(); ++bank) experts_.attend(bank, rows);
    }
    close_step();
  }

  /// Runs the draft layer on the first rows of the trunk's residual, from `position`, each paired with the
  /// token that follows it. Its last row then takes the place of the first, ready for the next guess.
  void run_drafter(std::span<const token_id> following, int position) {
    const auto rows = static_cast<int>(following.size());
    open_step(following, position, position);
    if (draft_replays_.empty()) {
      queue_drafter(rows);
    } else {
      draft_replays_[rows - 1]();
      experts_.attend(model_.trunk_banks(), 1);
    }
    close_step();
    token_id& guess = loaded_.pinned.best->best[0].token;
    guess = guessable_.token_at(guess);
  }

  /// Lets the draft layer guess these tokens from now on.
  void make_guessable(std::span<const token_id> tokens) {
    const matrix head = loaded_.weights[model_.head];
    const std::size_t bytes = head.row_bytes();
    for (const token_id token : tokens)
      if (const std::optional<int> row = guessable_.admit(token))
        device_.copy(queue::compute, loaded_.step.extra_head.data + *row * bytes, head.data + token * bytes,
                     bytes);
  }

  /// Lets a step that the host has left run to its end.
  void abandon() { experts_.raise_alarm(); }

 private:
  void record() {
    if constexpr (recording_backend<Backend>) {
      const auto replay_of = [&](const std::function<void()>& work) {
        using recording = decltype(device_.record(work));
        return [this, kept = std::make_shared<recording>(device_.record(work))] { device_.replay(*kept); };
      };
      experts_.set_recording(true);
      for (int rows = 1; rows <= loaded_.plan.window_rows; ++rows) {
        trunk_replays_.emplace_back(replay_of([&] { queue_trunk(rows); }));
        if (model_.drafter) draft_replays_.emplace_back(replay_of([&] { queue_drafter(rows); }));
      }
      experts_.set_recording(false);
    }
  }

  void open_step(std::span<const token_id> tokens, int position, int applied) {
    const step_inputs& inputs = loaded_.pinned.inputs;
    const auto rows = static_cast<int>(tokens.size());
    *inputs.ticket = experts_.open_step();
    *inputs.rows = {loaded_.step.state, loaded_.step.pages, 0, rows, position, applied};
    for (int row = 0; row < rows; ++row)
      read_embedding(model_, tokens[row], inputs.embeddings + row * embedding_bytes(model_));
  }

  void close_step() {
    device_.wait(device_.mark(queue::compute));
    experts_.close_step();
  }

  void queue_inputs() {
    const step_inputs& inputs = loaded_.pinned.inputs;
    const auto* begin = reinterpret_cast<const std::byte*>(inputs.ticket);
    const std::size_t before_table = reinterpret_cast<const std::byte*>(inputs.table) - begin;
    device_.copy(queue::compute, loaded_.step.inputs.ticket, begin,
                 loaded_.plan.complete ? before_table : inputs.bytes);
  }

  forward<Backend> pass_over(const carried_rows& carried, int rows) {
    const window view{pass::decode, rows, model_.context, 1, loaded_.step.inputs.rows};
    return {device_, model_, loaded_.weights, loaded_.step.scratch, carried, view};
  }

  void queue_trunk(int rows) {
    const step_memory& step = loaded_.step;
    queue_inputs();
    forward<Backend> trunk = pass_over(step.trunk, rows);
    trunk.embed(step.inputs.embeddings);
    for (const layer& next : model_.layers) trunk.run_layer(next, step.inputs.ngram_rows, experts_);
    trunk.run_head(step.logits, loaded_.pinned.best);
  }

  void queue_drafter(int rows) {
    if (!model_.drafter) return;
    const draft_layer& drafter = *model_.drafter;
    const step_memory& step = loaded_.step;
    queue_inputs();
    forward<Backend> all = pass_over(step.draft, rows);
    all.embed_for_draft(drafter, step.trunk.residual, step.inputs.embeddings);
    all.run_mixer(drafter.body);

    // The earlier rows were needed only for their keys and values.
    const carried_rows last_row = step.draft.from(rows - 1);
    forward<Backend> last = pass_over(last_row, 1);
    last.resume_after_mixer();
    last.run_feed_forward(drafter.body, experts_);
    last.run_draft_head(drafter, step.extra_head, step.logits, loaded_.pinned.best);
    device_.copy(queue::compute, step.trunk.residual, last_row.residual,
                 sizeof(float) * model_.shape.streams.total());
  }

  loaded_model<Backend>& loaded_;
  Backend& device_;
  const model_description& model_;
  decode_experts<Backend> experts_;
  draft_vocabulary guessable_{model_};
  std::vector<std::function<void()>> trunk_replays_, draft_replays_;
};

}  // namespace strata::detail
