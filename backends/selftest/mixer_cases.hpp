#pragma once

// Token mixers and the n-gram embedding with random weights, for `play` to run.

#include "selftest/mixer_plans.hpp"

namespace strata::detail::selftest {

/// The shape's other settings (RoPE's layout and gain, the output gate) are derived from the arguments, so
/// that a few shapes cover them all.
attention_shape attention_shape_of(int heads, int kv_heads, int size, kv_format kv,
                                   indexer_shape indexer = {});

/// `index_reach` is the magnitude of the index queries, so with zero all blocks tie. Heads of size 64 get no
/// query or key norm.
mixer_case<attention_op> attention_case(const attention_shape& shape, float index_reach = 1);

/// Attention with sinks and normed values. A `window` above zero makes it slide.
mixer_case<attention_op> sliding_case(attention_shape shape, int window);

/// Sparse attention in which every back end must select the same blocks. Its one index head looks only at its
/// last dimension, so rounding the query cannot reorder the blocks. Some of the blocks tie.
mixer_case<attention_op> exact_choice_case(kv_format kv, int block, int budget);

/// Like `exact_choice_case`, with KV pages 1 to 3 offloaded and a block cache of one page.
mixer_case<attention_op> offloaded_case(kv_format kv, int block, int budget);

/// Latent attention with heads of 512, in which every back end must select the same blocks: it has one index
/// head, and only one channel of its block keys is not zero. That head's weight has either sign.
mixer_case<attention_op> latent_case(int heads, kv_format kv, int budget, bool offloads = false);

mixer_case<delta_op> delta_case(const delta_shape& shape);
mixer_case<ngram_op> ngram_case(const stream_shape& streams, const ngram_shape& shape);

}  // namespace strata::detail::selftest
