#pragma once

#include "strata/experts/prompt_experts.hpp"
#include "strata/generate/loaded_model.hpp"
#include "strata/generate/model_runner.hpp"
#include "strata/model/forward.hpp"
#include "strata/model/lookups.hpp"

namespace strata::detail {

/// Takes one span of a prompt through the model layer by layer, so that each expert is fetched only once.
template <backend Backend>
class span_reader {
 public:
  /// The span is `rows` of the sequence's tokens from `first`.
  span_reader(loaded_model<Backend>& loaded, const prompt_memory& parts, const sequence& text, int first,
              int rows, int chunk)
      : loaded_(loaded),
        device_(*loaded.device),
        model_(loaded.model),
        memory_(parts),
        text_(text),
        first_(first),
        rows_(rows),
        chunk_(chunk) {}

  int chunks() const { return ceil_div(rows_, chunk_); }

  void run_trunk(prompt_experts<Backend>& experts) {
    send_segments();
    send_embeddings();
    for (const layer& next : model_.layers) {
      if (next.ngrams) send_ngram_rows();
      for (int row = 0; row < rows_; row += chunk_) {
        forward<Backend> chunk = pass_over(row, std::min(chunk_, rows_ - row));
        if (&next == &model_.layers.front()) {
          chunk.embed(memory_.embeddings + row * embedding_bytes(model_));
        } else {
          chunk.resume_after_layer();
        }
        chunk.run_layer(next, memory_.ngram_rows + row * ngram_bytes(model_), experts);
        if (&next == &model_.layers.back()) chunk.settle();
      }
    }
  }

  /// Makes up to `max_window_rows` rows the results.
  void run_head(int row, int count) {
    pass_over(row, count).run_head(loaded_.step.logits, loaded_.pinned.best);
  }

  /// Gives the draft layer every row whose next token is known, and keeps the last row for its first draft.
  /// This overwrites the residual.
  void run_drafter(const draft_layer& drafter) {
    device_.copy(queue::compute, loaded_.step.trunk.residual, memory_.carried.from(rows_ - 1).residual,
                 sizeof(float) * model_.shape.streams.total());
    const int known = tokens_at_hand() - 1;
    if (known < rows_) {
      device_.wait(device_.mark(queue::compute));  // The device has its copy of the segments.
      loaded_.pinned.segments[chunks() - 1].rows -= 1;
      copy_segments();
    }
    for (int row = 0; row < known; row += chunk_) {
      forward<Backend> chunk = pass_over(row, std::min(chunk_, known - row));
      chunk.embed_for_draft(drafter, memory_.carried.from(row).residual,
                            memory_.embeddings + (row + 1) * embedding_bytes(model_));
      chunk.store_keys(drafter.body);
    }
  }

 private:
  /// The span's, and the one after if there is one.
  int tokens_at_hand() const { return std::min(rows_ + 1, text_.length() - first_); }

  forward<Backend> pass_over(int row, int count) {
    const window rows{pass::prompt, count, first_ + row + count, 1, memory_.segments + row / chunk_};
    return {device_, model_, loaded_.weights, memory_.scratch, memory_.carried.from(row), rows};
  }

  void copy_segments() {
    device_.copy(queue::compute, memory_.segments, loaded_.pinned.segments, sizeof(segment) * chunks());
  }

  void send_segments() {
    for (int row = 0; row < rows_; row += chunk_)
      loaded_.pinned.segments[row / chunk_] = {loaded_.step.state,
                                               loaded_.step.pages,
                                               0,
                                               std::min(chunk_, rows_ - row),
                                               first_ + row,
                                               row == 0 ? text_.applied : first_ + row};
    copy_segments();
  }

  void send_embeddings() {
    const std::size_t bytes = embedding_bytes(model_);
    std::byte* rows = loaded_.pinned.embeddings;
    device_.for_each(tokens_at_hand(), [&](int row) {
      read_embedding(model_, text_.tokens[first_ + row], rows + row * bytes);
    });
    device_.copy(queue::compute, memory_.embeddings, rows, tokens_at_hand() * bytes);
  }

  void send_ngram_rows() {
    const std::size_t bytes = ngram_bytes(model_);
    std::byte* rows = loaded_.pinned.ngram_rows;
    device_.for_each(rows_, [&](int row) {
      read_ngram_rows(model_, std::span(text_.tokens).first(first_ + row + 1), rows + row * bytes);
    });
    device_.copy(queue::compute, memory_.ngram_rows, rows, rows_ * bytes);
  }

  loaded_model<Backend>& loaded_;
  Backend& device_;
  const model_description& model_;
  const prompt_memory& memory_;
  const sequence& text_;
  int first_, rows_, chunk_;
};

/// Reads prompts, in memory that it borrows from the expert cache.
template <backend Backend>
class prompt_reader {
 public:
  /// Reads the results, given how many there are.
  using results_callback = std::function<void(int rows)>;

  explicit prompt_reader(loaded_model<Backend>& loaded) : loaded_(loaded), planner_(loaded.make_planner()) {}

  /// Reads the sequence's tokens from `first` on. `every_result`, if not empty, hears all rows in turn.
  void read(sequence& text, int first, const results_callback& every_result) {
    const model_description& model = loaded_.model;
    const int end = text.length();
    const prompt_layout layout = plan_prompt(model, loaded_.plan, loaded_.sizes, end - first, end);
    const std::size_t borrowed = measure<prompt_memory>(model, loaded_.sizes, layout, end);
    loaded_.divide_arena(end, borrowed);
    carver room(loaded_.arena.get() + loaded_.plan.arena_bytes - borrowed);
    const prompt_memory parts(room, model, loaded_.sizes, layout, end);

    for (; first < end; first += layout.span) {
      const int rows = std::min(layout.span, end - first);
      span_reader<Backend> span(loaded_, parts, text, first, rows, layout.chunk);
      prompt_experts<Backend> experts(loaded_.ladder, planner_, pass_of(parts, layout, span.chunks()),
                                      loaded_.counters.prompt);
      span.run_trunk(experts);
      const int batch = std::min(max_window_rows, layout.chunk);
      for (int row = 0; every_result && row < rows; row += batch) {
        span.run_head(row, std::min(batch, rows - row));
        loaded_.finish_queues();
        every_result(std::min(batch, rows - row));
      }
      if (first + rows == end) span.run_head(rows - 1, 1);
      if (model.drafter) span.run_drafter(*model.drafter);
      loaded_.finish_queues();
      text.applied = first + rows;
    }
    text.undrafted = model.drafter ? 1 : 0;
    loaded_.divide_arena(end, 0);
  }

 private:
  prompt_pass pass_of(const prompt_memory& parts, const prompt_layout& layout, int chunks) const {
    const memory_plan& plan = loaded_.plan;
    carver pinned(reinterpret_cast<std::byte*>(loaded_.pinned.exchange.lists.groups));
    return {.chunks = chunks,
            .banks = loaded_.model.trunk_banks(),
            .host_picks = plan.complete ? 0 : plan.host_picks,
            .in_place = !plan.tiered,
            .staging = {parts.staging, layout.staging_bytes},
            .lists = parts.lists,
            .pinned_lists = group_lists(pinned, loaded_.model.shape.experts, layout.chunk)};
  }

  loaded_model<Backend>& loaded_;
  miss_planner planner_;
};

}  // namespace strata::detail
