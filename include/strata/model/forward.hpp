#pragma once

#include <initializer_list>
#include <utility>

#include "strata/backend/concept.hpp"
#include "strata/model/activations.hpp"
#include "strata/model/weights.hpp"

namespace strata::detail {

/// Routes a MoE layer's tokens (`route`) and has the selected experts run, on the device or the CPU
/// (`serve`). Both calls may fill in more of `layer`. The shared expert is queued between them, so that the
/// device has work while the host plans for the misses. `predictions` is the number of later layers whose
/// experts are predicted for prefetch.
template <class E>
concept expert_server = requires(E& experts, int moe_layer, const window& rows, routed_layer& layer) {
  { experts.predictions() } -> std::same_as<int>;
  experts.route(moe_layer, rows, layer);
  experts.serve(moe_layer, rows, layer);
};

/// The forward pass of every architecture, for one window. It computes nothing itself, and only queues
/// operations on the back end. A sub-layer's output stays pending until the next operation that reads the
/// residual adds it, which saves a kernel.
template <backend Backend>
class forward {
 public:
  forward(Backend& device, const model_description& model, const dense_weights& weights,
          const layer_scratch& scratch, const residual_buffers& carried, const window& rows)
      : device_(device), model_(model), w_(weights), scratch_(scratch), carried_(carried), rows_(rows) {
    rows_.workspace = scratch.workspace;
    rows_.workspace_size = scratch.workspace_size;
  }

  /// Initialises the residual from the tokens' rows of the embedding table.
  void embed(const std::byte* packed) { decode_embeddings(packed, streams().count, carried_.residual); }

  /// Initialises the draft layer's residual from `trunk`, the main model's final residual (which may be this
  /// pass's own buffer), and from the embeddings of the next tokens.
  void embed_for_draft(const draft_layer& drafter, const float* trunk, const std::byte* packed) {
    decode_embeddings(packed, 1, scratch_.input);
    run(draft_input_op{streams(), drafter.norm_by_stream, scratch_.input, trunk,
                       w_.floats(drafter.embedding_gain), w_.floats(drafter.residual_gain),
                       scratch_.draft_input});
    window each_stream = rows_;
    each_stream.rows *= streams().count;
    device_.run(each_stream,
                project_op{scratch_.draft_input, nullptr, 1, {{w_[drafter.join], carried_.residual}}});
  }

  /// Continues where another `forward` stopped, after a token mixer or after a whole layer, by marking that
  /// sub-layer's output as pending.
  void resume_after_mixer() { set_pending(carried_.mixer_weights); }
  void resume_after_layer() { set_pending(carried_.feed_forward_weights); }

  /// Runs the first half of a layer, which is all that touches the KV cache or recurrent state: the n-gram
  /// embedding, if any, and the token mixer. `ngram_rows` are the tokens' rows of the n-gram table.
  void run_mixer(const layer& next, const std::byte* ngram_rows) {
    if (next.ngrams) add_ngrams(*next.ngrams, ngram_rows);
    apply_input_norm(next.mixer_norm, carried_.mixer_weights);
    std::visit([&](const auto& mixer) { run_sublayer(mixer); }, next.mixer);
    if (model_.has_post_norms) add_post_normed({w_.floats(next.mixer_output_gain)});
    resume_after_mixer();
  }

  template <expert_server Experts>
  void run_feed_forward(const layer& next, Experts& experts) {
    const auto* routed = std::get_if<routed_feed_forward>(&next.feed_forward);
    post_norms post{w_.floats(next.feed_forward_output_gain), next.output_scale};
    if (routed && routed->parallel) {
      feed_parallel(next.feed_forward_norm, *routed, *routed->parallel, experts);
      post.values_gain = w_.floats(routed->parallel->experts_output_gain);
      post.other = scratch_.feed_forward.shared;
      post.other_gain = w_.floats(routed->parallel->dense_output_gain);
    } else {
      apply_input_norm(next.feed_forward_norm, carried_.feed_forward_weights);
      if (routed) {
        feed_routed(*routed, experts);
      } else {
        feed_dense(std::get<dense_feed_forward>(next.feed_forward));
      }
    }
    if (model_.has_post_norms) add_post_normed(post);
    resume_after_layer();
  }

  /// Writes an attention layer's keys and values to the KV cache, without computing attention.
  void store_keys(const layer& next) {
    apply_input_norm(next.mixer_norm, carried_.mixer_weights);
    const auto& mixer = std::get<attention_mixer>(next.mixer);
    const auto& a = scratch_.attention;
    project(scratch_.input, {{mixer.key, a.key, mixer.key_bias},
                             {mixer.value, a.value, mixer.value_bias},
                             {mixer.index_key, a.index_key}});
    run(attention_over(mixer, nullptr));
  }

  /// Adds the pending update, if there is one, to the residual.
  void add_pending() {
    if (update_.values) run(add_residual_op{streams(), carried_.residual, std::exchange(update_, {})});
  }

  /// Runs the output head, which writes each token's logits and its top candidates. It adds the pending
  /// update to the residual.
  void run_head(float* logits, best_logits* best) {
    apply_input_norm(model_.head_norm, nullptr);
    project(scratch_.input, {{model_.head, logits}});
    const int vocabulary = model_.shape.vocabulary;
    run(top_k_op{logits, vocabulary, model_.logit_scale, std::min(max_candidates, vocabulary), best,
                 model_.logit_cap});
    if (rows_.kind == pass::decode && drafts_from_normed_residual()) keep_normed_residual();
  }

  /// Applies the final norm to the main model's residual in place, if the draft layer reads it so. Prefill
  /// calls this before `embed_for_draft`, whereas in decode the output heads leave the residual normed.
  void norm_for_draft() {
    if (!drafts_from_normed_residual()) return;
    apply_input_norm(model_.head_norm, nullptr);
    keep_normed_residual();
  }

  /// Runs the draft layer's output head on the whole vocabulary, and finds only the best token.
  void run_draft_head(const draft_layer& drafter, float* logits, best_logits* best) {
    apply_input_norm(drafter.head_norm, nullptr);
    project(scratch_.input, {{model_.head, logits}});
    run(top_k_op{logits, model_.shape.vocabulary, model_.logit_scale, 1, best});
    if (drafts_from_normed_residual()) keep_normed_residual();
  }

  /// The same on a shortlist for each token, whose ids go to `listed`. `best` then holds places in those
  /// lists. `short_head` has room for one list's rows of the head.
  void run_shortlisted_draft_head(const draft_layer& drafter, const matrix& short_head, token_id* listed,
                                  float* logits, best_logits* best) {
    apply_input_norm(drafter.head_norm, nullptr);
    window one = rows_;
    one.rows = 1;
    project_op scoring{.count = 1};
    scoring.targets[0] = {short_head, logits};
    for (int row = 0; row < rows_.rows; ++row) {
      scoring.input = scratch_.input + static_cast<std::size_t>(row) * short_head.columns;
      device_.run(one, shortlist_op{scoring.input, w_[model_.head], w_.head_signs(),
                                    listed + row * short_head.rows, short_head.data});
      device_.run(one, scoring);
      device_.run(one, top_k_op{logits, short_head.rows, model_.logit_scale, 1, best + row});
    }
    if (drafts_from_normed_residual()) keep_normed_residual();
  }

 private:
  struct target {
    weight_id weights;
    float* out;
    weight_id bias{};
    bool sigmoid = false;
  };

  const stream_shape& streams() const { return model_.shape.streams; }

  void run(const auto& operation) { device_.run(rows_, operation); }

  bool drafts_from_normed_residual() const { return model_.drafter && model_.drafter->reads_normed_residual; }

  /// Replaces the residual by the output of the last norm. The model must have a single residual stream.
  void keep_normed_residual() {
    device_.copy(queue::compute, carried_.residual, scratch_.input,
                 sizeof(float) * rows_.rows * streams().width);
  }

  void set_pending(const float* stream_weights) {
    if (!model_.has_post_norms) update_ = {carried_.pending, stream_weights, model_.residual_scale};
  }

  /// Adds the last sub-layer's output at once. Left pending, it would need this layer's weights in the next
  /// one, which may be on another device.
  void add_post_normed(const post_norms& post) {
    run(add_residual_op{
        streams(), carried_.residual, {carried_.pending, nullptr, model_.residual_scale}, post});
  }

  /// Queues one matmul for all the targets, leaving out those whose weights the model lacks.
  void project(const float* input, std::initializer_list<target> targets, const float* gate = nullptr) {
    project_op op{input, gate, 0, {}, model_.shape.experts.activation};
    for (const target& each : targets)
      if (each.weights)
        op.targets[op.count++] = {w_[each.weights], each.out, w_.floats(each.bias), each.sigmoid};
    run(op);
  }

  void decode_embeddings(const std::byte* packed, int copies, float* out) {
    run(embed_op{packed, model_.embedding.tensor->format, streams().width, copies, model_.embedding_scale,
                 out});
  }

  void apply_input_norm(const input_norm& reader, float* stream_weights) {
    if (!reader.down && streams().count > 1) return connect_by_sinkhorn(reader, stream_weights);
    const residual_update update = std::exchange(update_, {});
    if (reader.down) {
      run(hyper_connection_op{streams(), carried_.residual, update, w_.floats(reader.gain), w_[reader.down],
                              w_[reader.up], w_[reader.inject], scratch_.input, stream_weights});
    } else {
      run(norm_op{streams(), carried_.residual, update, w_.floats(reader.gain), scratch_.input});
    }
  }

  void connect_by_sinkhorn(const input_norm& reader, float* stream_weights) {
    add_pending();
    if (reader.mixes) project(carried_.residual, {{reader.mixes, scratch_.stream_mixes}});
    run(sinkhorn_connection_op{streams(), carried_.residual, reader.mixes ? scratch_.stream_mixes : nullptr,
                               w_.floats(reader.mix_scales), w_.floats(reader.mix_bases),
                               model_.sinkhorn_rounds, model_.sinkhorn_epsilon, w_.floats(reader.gain),
                               scratch_.input, stream_weights});
  }

  void add_ngrams(const ngram_injection& part, const std::byte* packed) {
    const auto& n = scratch_.ngrams;
    add_pending();
    run(embed_op{packed, model_.ngram_table.tensor->format, model_.ngram_width(), 1, 1, n.embedding});
    project(n.embedding, {{part.key, n.key}, {part.value, n.value}});
    run(ngram_op{streams(), model_.shape.ngram, part.state_offset, carried_.residual, n.key, n.value,
                 w_.floats(part.key_gain), w_.floats(part.query_gain), w_.floats(part.conv_gain),
                 w_.floats(part.conv)});
  }

  attention_op attention_over(const attention_mixer& mixer, float* out) const {
    const auto& a = scratch_.attention;
    return {.shape = mixer.slides ? model_.shape.sliding_attention : model_.shape.attention,
            .state_offset = mixer.state_offset,
            .page_offset = mixer.page_offset,
            .query = out ? a.query : nullptr,
            .key = a.key,
            .value = mixer.value ? a.value : a.key,
            .query_gain = w_.floats(mixer.query_gain),
            .key_gain = w_.floats(mixer.key_gain),
            .index_query = out ? a.index_query : nullptr,
            .index_key = a.index_key,
            .index_query_gain = w_.floats(mixer.index_query_gain),
            .index_key_gain = w_.floats(mixer.index_key_gain),
            .frequencies = w_.rope_frequencies(mixer.slides),
            .out = out,
            .staged = out ? scratch_.staged : nullptr,
            .sinks = w_.floats(mixer.sinks),
            .index_gate = a.index_gate,
            .index_gate_bias = w_.floats(mixer.latent.index_gate_bias),
            .index_key_bias = w_.floats(mixer.latent.index_key_bias),
            .index_weights = a.index_weights,
            .index_epsilon = model_.latent.index_epsilon};
  }

  /// `query` and `out` have room for the heads in the latent space, and take turns to hold the smaller ones.
  void run_latent_attention(const attention_mixer& mixer) {
    const auto& a = scratch_.attention;
    const latent_weights& latent = mixer.latent;
    const int heads = model_.shape.attention.heads;
    project(scratch_.input, {{latent.query_down, a.low_query},
                             {mixer.key, a.key},
                             {mixer.index_key, a.index_key},
                             {latent.index_gate, a.index_gate},
                             {latent.index_weights, a.index_weights}});
    run(norm_op{{.width = model_.latent.query_rank, .epsilon = streams().epsilon},
                a.low_query,
                {},
                w_.floats(latent.query_down_gain),
                a.low_query});
    project(a.low_query, {{mixer.query, a.out}, {mixer.index_query, a.index_query}});
    run(project_heads_op{heads, a.out, w_[latent.key_up], a.query});
    run(attention_over(mixer, a.out));
    run(project_heads_op{heads, a.out, w_[latent.value_up], a.query});
    project(a.query, {{mixer.output, carried_.pending}});
  }

  void run_sublayer(const attention_mixer& mixer) {
    if (model_.shape.attention.latent) return run_latent_attention(mixer);
    const auto& a = scratch_.attention;
    project(scratch_.input, {{mixer.query, a.query, mixer.query_bias},
                             {mixer.key, a.key, mixer.key_bias},
                             {mixer.value, a.value, mixer.value_bias},
                             {mixer.index_query, a.index_query},
                             {mixer.index_key, a.index_key}});
    run(attention_over(mixer, a.out));
    project(a.out, {{mixer.output, carried_.pending, mixer.output_bias}});
  }

  void run_sublayer(const delta_mixer& mixer) {
    const auto& d = scratch_.delta;
    if (model_.shape.delta.decays_by_channel()) {
      const std::size_t plane = static_cast<std::size_t>(rows_.rows) * w_[mixer.qkv].rows;
      project(scratch_.input, {{mixer.qkv, d.qkv},
                               {mixer.key, d.qkv + plane},
                               {mixer.value, d.qkv + 2 * plane},
                               {mixer.alpha_down, d.low_alpha},
                               {mixer.z_down, d.low_z},
                               {mixer.beta, d.beta}});
      project(d.low_alpha, {{mixer.alpha, d.alpha}});
      project(d.low_z, {{mixer.z, d.z}});
    } else {
      project(scratch_.input,
              {{mixer.qkv, d.qkv}, {mixer.z, d.z}, {mixer.alpha, d.alpha}, {mixer.beta, d.beta}});
    }
    run(delta_op{model_.shape.delta, mixer.state_offset, d.qkv, d.z, d.alpha, d.beta, w_.floats(mixer.conv),
                 w_.floats(mixer.decay), w_.floats(mixer.alpha_bias), w_.floats(mixer.gain), d.out});
    project(d.out, {{mixer.output, carried_.pending}});
  }

  void feed_dense(const dense_feed_forward& part) {
    const auto& f = scratch_.feed_forward;
    project(scratch_.input, {{part.gate, f.gate}, {part.up, f.up}});
    project(f.up, {{part.down, carried_.pending}}, f.gate);
  }

  /// Queues the layer's router, and those of up to `later` later layers. The matrices of `shared`, if it has
  /// any, read the routers' input and share their matmul.
  routed_layer run_routers(const routed_feed_forward& part, const float* router_input,
                           const float* experts_input, const dense_feed_forward& shared, int later) {
    const auto& f = scratch_.feed_forward;
    routed_layer routed{.shape = model_.experts[part.moe_layer].shape,
                        .moe_layer = part.moe_layer,
                        .input = experts_input,
                        .logits = f.logits,
                        .selections = f.selections,
                        .weights = f.weights,
                        .outputs = f.outputs,
                        .biases = {w_.floats(part.gate_biases), w_.floats(part.up_biases),
                                   w_.floats(part.gate_scales), w_.floats(part.up_scales)},
                        .score_biases = part.sigmoid_router ? w_.floats(part.router_bias) : nullptr};
    target predictions[max_predictions]{};
    for (int& made = routed.predictions; made < later && part.later_routers[made]; ++made)
      predictions[made] = {part.later_routers[made],
                           f.logits + (1 + made) * logits_stride(routed.shape, rows_.rows),
                           part.later_router_biases[made], part.sigmoid_router};
    project(router_input, {{part.router, f.logits, part.router_bias, part.sigmoid_router},
                           predictions[0],
                           predictions[1],
                           {shared.gate, f.gate},
                           {shared.up, f.up},
                           {part.shared_gate, f.shared_gate}});
    return routed;
  }

  void combine(const routed_feed_forward& part, const routed_layer& routed, const float* shared) {
    run(combine_op{routed, shared, part.shared_gate ? scratch_.feed_forward.shared_gate : nullptr,
                   carried_.pending, w_.floats(part.down_biases), w_.floats(part.expert_scales),
                   model_.routed_scale});
  }

  template <expert_server Experts>
  void feed_routed(const routed_feed_forward& part, Experts& experts) {
    const auto& f = scratch_.feed_forward;
    routed_layer routed =
        run_routers(part, scratch_.input, scratch_.input, part.shared, experts.predictions());
    experts.route(part.moe_layer, rows_, routed);
    if (part.shared.down) project(f.up, {{part.shared.down, f.shared}}, f.gate);
    experts.serve(part.moe_layer, rows_, routed);
    combine(part, routed, part.shared.down ? f.shared : nullptr);
  }

  /// Runs an MoE layer that has `parallel_norms`. The dense branch's output stays apart, in `shared`.
  template <expert_server Experts>
  void feed_parallel(const input_norm& dense_norm, const routed_feed_forward& part,
                     const parallel_norms& norms, Experts& experts) {
    const auto& f = scratch_.feed_forward;
    run(norm_op{streams(),
                carried_.residual,
                {},
                w_.floats(dense_norm.gain),
                scratch_.input,
                {{w_.floats(norms.router_gain), f.router_input, norms.router_scale},
                 {w_.floats(norms.experts_gain), f.experts_input}}});
    routed_layer routed = run_routers(part, f.router_input, f.experts_input, {}, experts.predictions());
    // In this order, the GPU can multiply by the dense matrices in the experts' launches.
    project(scratch_.input, {{part.shared.gate, f.gate}, {part.shared.up, f.up}});
    experts.route(part.moe_layer, rows_, routed);
    project(f.up, {{part.shared.down, f.shared}}, f.gate);
    experts.serve(part.moe_layer, rows_, routed);
    combine(part, routed, nullptr);
  }

  Backend& device_;
  const model_description& model_;
  const dense_weights& w_;
  const layer_scratch& scratch_;
  residual_buffers carried_;
  window rows_;
  residual_update update_;
};

}  // namespace strata::detail
