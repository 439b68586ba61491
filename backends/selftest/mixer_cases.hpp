#pragma once

// Mixers with random weights, for `play`.

#include "selftest/mixer_plans.hpp"

namespace strata::detail::selftest {

/// Its other settings vary with these, so that a few shapes cover them all.
attention_shape attention_shape_of(int heads, int kv_heads, int size, kv_format kv,
                                   indexer_shape indexer = {});

/// With an `index_reach` of zero, all blocks tie. Heads of 64 have no norm.
mixer_case<attention_op> attention_case(const attention_shape& shape, float index_reach = 1);

/// One index head that looks only at its last dimension: rounding the query cannot reorder the blocks, and
/// some of them tie.
mixer_case<attention_op> exact_choice_case(kv_format kv, int block, int budget);

/// The same, with three pages spilled after the first, behind a cache of one.
mixer_case<attention_op> offloaded_case(kv_format kv, int block, int budget);

mixer_case<delta_op> delta_case(const delta_shape& shape);
mixer_case<ngram_op> ngram_case(const stream_shape& streams, const ngram_shape& shape);

}  // namespace strata::detail::selftest
