#pragma once

#include "strata/model/forward.hpp"
#include "strata/model/lookups.hpp"
#include "strata/moe/offload/prefill_experts.hpp"
#include "strata/runtime/stage/arena.hpp"
#include "strata/runtime/stage/stage.hpp"
#include "strata/runtime/vision/device_tower.hpp"

namespace strata::detail {

/// Runs prefill on one stage. A whole span of tokens goes through one layer, chunk by chunk, before the next
/// layer starts, so that each expert is fetched only once per span.
///
/// The mixer runs on a chunk in slices, each within one prompt. They also end at the checkpoints, so that the
/// layer's recurrent state can be copied there. The feed-forward part runs on the whole chunk, so the prompts
/// of a batch share the copies of experts, and checkpoints add no expert work.
template <backend Backend>
class device_prefill final : public stage_prefill {
 public:
  device_prefill(loaded_stage<Backend>& loaded, stage_arena<Backend>& arena, miss_planner& planner,
                 token_lookups& lookups, const prefill_layout& layout, int context)
      : loaded_(loaded),
        arena_(arena),
        planner_(planner),
        lookups_(lookups),
        device_(*loaded.device),
        model_(loaded.model),
        layout_(layout),
        memory_(arena.lend(measure<prefill_memory>(model_, loaded.sizes, layout, context)), model_,
                loaded.sizes, layout, context) {}

  const prefill_layout& layout() const override { return layout_; }

  void begin(prefill_span span, handover from_before) override {
    arena_.take_turn(this);
    span_ = std::move(span);
    rows_ = 0;
    for (const span_part& part : span_) rows_ += part.rows;
    chunks_ = ceil_div(rows_, layout_.chunk);
    chunk_ = ceil_div(rows_, chunks_);
    chunks_ = ceil_div(rows_, chunk_);
    steps_ = 0;
    split_into_slices();
    send_rope_positions();
    send_segments();
    if (model_.first_layer == 0 || model_.drafter) send_embeddings();
    if (model_.first_layer == 0)
      for (const slice& each : slices_) pass_over(each).embed(embeddings_of(each));
    if (std::ranges::any_of(model_.layers, [](const layer& each) { return each.ngrams.has_value(); }))
      for (const span_part& part : span_) lookups_.prefetch(history_of(part), part.rows);
    if (from_before)
      from_before->rows().copy_to(memory_.carried, rows_, std::bind_front(&Backend::upload, &device_));
  }

  std::vector<float> encode(const image& picture) override {
    resume();
    if (!tower_) tower_.emplace(device_, *model_.own_tower(), loaded_.pinned.tower, memory_.tower);
    return tower_->advance(picture);
  }

  void place(int row, std::span<const float> embeddings) override {
    resume();
    const stream_shape& streams = model_.shape.streams;
    const auto count = static_cast<int>(embeddings.size() / streams.width);
    device_.upload(memory_.tower.embeddings, embeddings.data(), embeddings.size_bytes());
    device_.run(tokenwise(count),
                embed_op{reinterpret_cast<const std::byte*>(memory_.tower.embeddings), weight_format::f32,
                         streams.width, streams.count, 1, memory_.carried.from(row).residual});
    // The transfer queue may soon copy experts over the tower's buffers.
    device_.wait(device_.mark(queue::compute));
  }

  double advance() override {
    resume();
    if (steps_ == 0) experts_.emplace(loaded_.tiers, planner_, pass_layout(), loaded_.counters.prompt);
    const layer& next = model_.layers[steps_ / chunks_];
    const int first = steps_ % chunks_ * chunk_;
    const int rows = std::min(chunk_, rows_ - first);
    if (next.ngrams && first == 0) send_ngram_rows();
    for (const slice& each : slices_)
      if (each.row / chunk_ == first / chunk_) run_mixer(next, each);
    forward<Backend> chunk = pass_over(first, rows);
    chunk.resume_after_mixer();
    if (experts_) chunk.run_feed_forward(next, *experts_);
    if (&next == &model_.layers.back() && model_.head) chunk.add_pending();
    return static_cast<double>(++steps_) / static_cast<double>(chunks_ * model_.layers.size());
  }

  void run_head(int row, int count, int result) override {
    resume();
    const std::size_t skipped = static_cast<std::size_t>(result) * model_.shape.vocabulary;
    pass_over(row, count).run_head(loaded_.step.logits + skipped, loaded_.pinned.best + result);
    device_.wait(device_.mark(queue::compute));
  }

  std::span<const float> score(int row, std::span<const token_id> next) override {
    resume();
    const int own_rows = std::min(result_rows(loaded_.plan), layout_.chunk);
    float* logits = layout_.scored_rows > own_rows ? memory_.logits : loaded_.step.logits;
    const std::size_t count = std::min<std::size_t>(next.size(), std::max(layout_.scored_rows, own_rows));
    pass_over(row, static_cast<int>(count)).run_head(logits, loaded_.pinned.best);
    for (std::size_t index = 0; index < count; ++index)
      device_.copy(queue::compute, loaded_.pinned.scored + index,
                   logits + index * model_.shape.vocabulary + next[index], sizeof(float));
    device_.wait(device_.mark(queue::compute));
    return {loaded_.pinned.scored, count};
  }

  std::vector<float> hidden_states(int row, int count) override {
    resume();
    const layer_scratch& scratch = memory_.scratch;
    device_.run(tokenwise(count), norm_op{model_.shape.streams,
                                          memory_.carried.from(row).residual,
                                          {},
                                          loaded_.weights.floats(model_.head_norm.gain),
                                          scratch.input});
    std::vector<float> states(static_cast<std::size_t>(count) * model_.shape.streams.width);
    device_.download(states.data(), scratch.input, sizeof(float) * states.size());
    return states;
  }

  handover end() override {
    resume();
    if (model_.drafter) run_drafter(*model_.drafter);
    loaded_.finish_queues();
    experts_.reset();
    if (model_.head) return nullptr;
    auto next = std::make_unique<rows_in_transit>(model_.shape.streams, rows_);
    memory_.carried.copy_to(next->rows(), rows_, std::bind_front(&Backend::download, &device_));
    return next;
  }

  void save_checkpoint(int index, std::byte* to) override {
    device_.download(to, state_at(index), model_.state_bytes);
  }

 private:
  /// Consecutive tokens of one prompt in one chunk, with no checkpoint among them except at the end.
  struct slice {
    const span_part* part;
    int row, rows;
    int position;               ///< The first token's.
    int checkpoint_index = -1;  ///< The checkpoint at the slice's end, or -1.
  };

  /// Takes the stage back after other work, which may have moved the sequence's state and pages.
  void resume() {
    if (arena_.take_turn(this)) send_segments();
  }

  void split_into_slices() {
    slices_.clear();
    int row = 0;
    for (const span_part& part : span_) {
      auto checkpoint = part.checkpoints.begin();
      for (int position = part.first; position < part.first + part.rows;) {
        slice next{&part, row, std::min(part.first + part.rows - position, chunk_ - row % chunk_), position};
        if (checkpoint != part.checkpoints.end() && checkpoint->position <= position + next.rows) {
          next.rows = checkpoint->position - position;
          next.checkpoint_index = checkpoint++->index;
        }
        slices_.push_back(next);
        row += next.rows;
        position += next.rows;
      }
    }
  }

  prefill_pass pass_layout() const {
    const memory_plan& plan = loaded_.plan;
    carver pinned(reinterpret_cast<std::byte*>(loaded_.pinned.exchange.lists.groups));
    return {.chunks = chunks_,
            .moe_layers = model_.trunk_moe_layers(),
            .host_selections = plan.complete ? 0 : plan.host_selections,
            .in_place = !plan.tiered,
            .staging = {memory_.staging, layout_.staging_bytes},
            .lists = memory_.lists,
            .pinned_lists = group_lists(pinned, model_.shape.experts, layout_.chunk)};
  }

  /// A window for operations that take no notice of positions or sequences.
  window tokenwise(int count) const {
    return {pass::prefill,
            count,
            count,
            1,
            memory_.segments,
            memory_.scratch.workspace,
            memory_.scratch.workspace_size};
  }

  /// Returns a forward pass for such operations, over `count` tokens of the span from `row`.
  forward<Backend> pass_over(int row, int count) {
    return {device_, model_, loaded_.weights, memory_.scratch, memory_.carried.from(row), tokenwise(count)};
  }

  forward<Backend> pass_over(const slice& own) {
    const window rows{pass::prefill, own.rows, own.position + own.rows, 1,
                      memory_.segments + (&own - slices_.data())};
    return {device_, model_, loaded_.weights, memory_.scratch, memory_.carried.from(own.row), rows};
  }

  static std::span<const token_id> history_of(const span_part& part) {
    return part.tokens.first(part.first + part.rows);
  }

  /// Each part stores one extra embedding, of its next token, for the draft layer. A slice's offset counts
  /// those of the parts before it.
  const std::byte* embeddings_of(const slice& own) const {
    return memory_.embeddings + (own.row + (own.part - span_.data())) * embedding_bytes(model_);
  }

  std::byte* state_at(int checkpoint_index) const {
    return memory_.states + checkpoint_index * model_.state_bytes;
  }

  void copy_to_checkpoint(const slice& done, const state_range& part) {
    if (done.checkpoint_index >= 0)
      device_.copy(queue::compute, state_at(done.checkpoint_index) + part.offset,
                   arena_.state(done.part->sequence) + part.offset, part.bytes);
  }

  /// Copies a layer's offloaded KV pages for positions `begin` to `end` from RAM into device scratch
  /// (`inward`), or back. Prefill reads each key many times, so reading them over PCIe would be too slow.
  void copy_offloaded(const layer& next, int sequence, int begin, int end, bool inward) {
    const attention_shape& shape = model_.shape.attention;
    const auto* mixer = std::get_if<attention_mixer>(&next.mixer);
    if (!mixer || !memory_.scratch.staged) return;
    for (int page = std::max(begin / page_positions, shape.offload.first); page < page_count(end); ++page) {
      std::byte* staged = memory_.scratch.staged + (page - shape.offload.first) * shape.page_bytes();
      std::byte* home = arena_.page(sequence, page) + mixer->page_offset;
      device_.copy(queue::compute, inward ? staged : home, inward ? home : staged, shape.page_bytes());
    }
  }

  /// Zeroes the scratch copies of the part's new KV pages. They are copied to RAM whole, and their unused
  /// positions must not leak what the scratch held before.
  void clear_staged(const layer& next, const span_part& part) {
    const attention_shape& shape = model_.shape.attention;
    const int first = std::max(page_count(part.first), shape.offload.first);
    const int end = std::min(page_count(part.first + part.rows), shape.offload.end);
    if (first < end && memory_.scratch.staged && std::holds_alternative<attention_mixer>(next.mixer))
      device_.clear(memory_.scratch.staged + (first - shape.offload.first) * shape.page_bytes(),
                    (end - first) * shape.page_bytes());
  }

  void run_mixer(const layer& next, const slice& own) {
    forward<Backend> pass = pass_over(own);
    if (&next != &model_.layers.front() || model_.first_layer > 0) pass.resume_after_layer();
    const span_part& part = *own.part;
    if (own.position == part.first) {
      copy_offloaded(next, part.sequence, 0, own.position, true);
      clear_staged(next, part);
    }
    pass.run_mixer(next, memory_.ngram_rows + own.row * ngram_bytes(model_));
    copy_offloaded(next, part.sequence, own.position, own.position + own.rows, false);
    copy_to_checkpoint(own, next.state);
  }

  /// Fills the draft layer's KV cache for the span, and saves the last token's residual, from which the first
  /// draft starts. This overwrites the span's residual stream.
  void run_drafter(const draft_layer& drafter) {
    for (const slice& each : slices_) {
      pass_over(each).norm_for_draft();
      const float* residual = memory_.carried.from(each.row).residual;
      device_.copy(queue::compute, arena_.state(each.part->sequence) + drafter.tail.offset,
                   memory_.carried.from(each.row + each.rows - 1).residual, drafter.tail.bytes);
      forward<Backend> pass = pass_over(each);
      pass.embed_for_draft(drafter, residual, embeddings_of(each) + embedding_bytes(model_));
      pass.store_keys(drafter.body);
      copy_to_checkpoint(each, drafter.body.state);
      copy_to_checkpoint(each, drafter.tail);
    }
  }

  static bool has_pictures(const span_part& part) { return part.rope && part.rope->has_pictures(); }

  void send_rope_positions() {
    const span_part& only = span_.front();
    if (!has_pictures(only)) return;
    std::vector<rope_position> positions(rope_history + only.rows);
    only.rope->list(only.first, only.rows, positions.data());
    device_.upload(memory_.rope, positions.data(), sizeof(rope_position) * positions.size());
  }

  void send_segments() {
    for (segment* next = loaded_.pinned.segments; const slice& each : slices_) {
      const span_part& part = *each.part;
      *next++ = {arena_.state(part.sequence),
                 arena_.page_table(part.sequence),
                 0,
                 each.rows,
                 each.position,
                 each.position == part.first ? part.applied : each.position,
                 0,
                 has_pictures(part) ? memory_.rope + rope_history + each.row : nullptr};
    }
    device_.copy(queue::compute, memory_.segments, loaded_.pinned.segments, sizeof(segment) * slices_.size());
  }

  /// Uploads each part's embeddings, and that of its next token, which the draft layer needs. After the
  /// prompt's end that token is unknown, so the last token stands in until the first draft rewrites the
  /// entry.
  void send_embeddings() {
    const std::size_t bytes = embedding_bytes(model_);
    std::byte* rows = loaded_.pinned.embeddings;
    for (const span_part& part : span_) {
      const std::size_t following = std::min<std::size_t>(part.first + part.rows, part.tokens.size() - 1);
      lookups_.read_embeddings(part.tokens.subspan(part.first, part.rows), rows);
      lookups_.read_embeddings(part.tokens.subspan(following, 1), rows + part.rows * bytes);
      rows += (part.rows + 1) * bytes;
    }
    device_.copy(queue::compute, memory_.embeddings, loaded_.pinned.embeddings,
                 (rows_ + span_.size()) * bytes);
  }

  void send_ngram_rows() {
    for (std::byte* rows = loaded_.pinned.ngram_rows; const span_part& part : span_) {
      lookups_.read_ngram_rows(history_of(part), part.rows, rows);
      rows += part.rows * ngram_bytes(model_);
    }
    device_.copy(queue::compute, memory_.ngram_rows, loaded_.pinned.ngram_rows, rows_ * ngram_bytes(model_));
  }

  loaded_stage<Backend>& loaded_;
  stage_arena<Backend>& arena_;
  miss_planner& planner_;
  token_lookups& lookups_;
  Backend& device_;
  const model_description& model_;
  prefill_layout layout_;
  carved<prefill_memory> memory_;
  std::optional<device_tower<Backend>> tower_;

  // The span in progress.
  prefill_span span_;
  int rows_ = 0, chunk_ = 0, chunks_ = 0, steps_ = 0;
  std::vector<slice> slices_;
  std::optional<prefill_experts<Backend>> experts_;
};

}  // namespace strata::detail
