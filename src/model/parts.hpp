#pragma once

// The parts that architectures are made of, as GGUF names them.

#include "reader.hpp"

namespace strata::detail {

/// The widest that any dimension but the vocabulary may be.
inline constexpr int max_width = 1 << 17;

/// Each of these fills in one part of the model's shape.
void read_attention_shape(const model_reader& file);
void read_delta_shape(const model_reader& file);
void read_expert_shape(const model_reader& file);

/// Whether a hybrid model's layer is a delta net.
bool is_recurrent(const model_reader& file, int index);

stream_reader read_norm(const model_reader& file, std::string_view name);
attention_mixer read_attention(const model_reader& block);
delta_mixer read_delta(const model_reader& block);
dense_feed_forward read_dense_feed_forward(const model_reader& block);
routed_feed_forward read_routed_feed_forward(const model_reader& block);

/// Sets aside room in each sequence's state, and gives its offset.
std::size_t reserve_state(model_description& model, std::size_t bytes);

}  // namespace strata::detail
