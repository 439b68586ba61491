#pragma once

// The GGUF weight formats that Strata reads, with their names and block sizes.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "strata/core/portable.hpp"

/// Calls X(name, GGUF type id, weights in a block, bytes in a block) for every quantised format.
#define STRATA_QUANTISED_FORMATS(X) \
  X(q4_0, 2, 32, 18)                \
  X(q4_1, 3, 32, 20)                \
  X(q5_0, 6, 32, 22)                \
  X(q5_1, 7, 32, 24)                \
  X(q8_0, 8, 32, 34)                \
  X(q2_k, 10, 256, 84)              \
  X(q3_k, 11, 256, 110)             \
  X(q4_k, 12, 256, 144)             \
  X(q5_k, 13, 256, 176)             \
  X(q6_k, 14, 256, 210)             \
  X(iq2_xxs, 16, 256, 66)           \
  X(iq2_xs, 17, 256, 74)            \
  X(iq3_xxs, 18, 256, 98)           \
  X(iq1_s, 19, 256, 50)             \
  X(iq4_nl, 20, 32, 18)             \
  X(iq3_s, 21, 256, 110)            \
  X(iq2_s, 22, 256, 82)             \
  X(iq4_xs, 23, 256, 136)           \
  X(iq1_m, 29, 256, 56)             \
  X(mxfp4, 39, 32, 17)              \
  X(nvfp4, 40, 64, 36)              \
  X(q2_0, 42, 64, 18)

#define STRATA_FLOAT_FORMATS(X) X(f32, 0, 1, 4) X(f16, 1, 1, 2) X(bf16, 30, 1, 2)

#define STRATA_FORMATS(X) STRATA_FLOAT_FORMATS(X) STRATA_QUANTISED_FORMATS(X)

namespace strata::detail {

/// How a tensor's weights are stored. The values are GGUF's type ids.
enum class weight_format : std::uint32_t {
#define STRATA_ENUMERATOR(name, id, weights, bytes) name = (id),
  STRATA_FORMATS(STRATA_ENUMERATOR)
#undef STRATA_ENUMERATOR
};

inline constexpr weight_format all_formats[] = {
#define STRATA_ELEMENT(name, id, weights, bytes) weight_format::name,
    STRATA_FORMATS(STRATA_ELEMENT)
#undef STRATA_ELEMENT
};

struct block_geometry {
  int weights;
  int bytes;
};

STRATA_HOST_DEVICE constexpr block_geometry geometry_of(weight_format format) {
#define STRATA_MATCH(name, id, weights, bytes) \
  if (format == weight_format::name) return {weights, bytes};
  STRATA_FORMATS(STRATA_MATCH)
#undef STRATA_MATCH
  return {1, 0};
}

STRATA_HOST_DEVICE constexpr bool is_quantised(weight_format format) {
  return geometry_of(format).weights > 1;
}

/// The size in bytes of `weights` consecutive weights, which must be a multiple of the format's block size.
STRATA_HOST_DEVICE constexpr std::size_t bytes_of(weight_format format, std::size_t weights) {
  const block_geometry block = geometry_of(format);
  return weights / static_cast<std::size_t>(block.weights) * static_cast<std::size_t>(block.bytes);
}

/// Returns the format's name as GGUF tools spell it: "Q4_K", "BF16".
std::string_view name_of(weight_format format);

/// The inverse of `name_of`, ignoring letter case.
std::optional<weight_format> format_named(std::string_view name);
std::optional<weight_format> format_with_id(std::uint32_t id);

}  // namespace strata::detail
