#pragma once

// One trait for each quantised format, for host and device alike. `formats::q4_k` has, for example:
//
//   block, weights                 the stored layout, and how many weights it holds
//   scale(block), min_scale(block) `dw` and `dmin` of quant/arithmetic.hpp
//   unpack(block, index)           the index-th `piece` of the block
//   has_minimums, has_sub_scales, has_split_scales, block_sum
//   codebook_entry, codebook_size, codebook()
//
// A block must lie at a multiple of its alignment, which is at most 4.

#include "strata/quant/format.hpp"
#include "strata/quant/formats/grids.hpp"
#include "strata/quant/formats/k_quants.hpp"
#include "strata/quant/formats/levels.hpp"
#include "strata/quant/formats/linear.hpp"

namespace strata::detail {

template <weight_format Format>
struct trait_for;

template <class Trait>
struct format_for;

#define STRATA_TRAIT(name, id, count, bytes)                                                   \
  static_assert(formats::name::weights == (count) && sizeof(formats::name::block) == (bytes)); \
  template <>                                                                                  \
  struct trait_for<weight_format::name> {                                                      \
    using type = formats::name;                                                                \
  };                                                                                           \
  template <>                                                                                  \
  struct format_for<formats::name> {                                                           \
    static constexpr weight_format value = weight_format::name;                                \
  };
STRATA_QUANTISED_FORMATS(STRATA_TRAIT)
#undef STRATA_TRAIT

template <weight_format Format>
using trait_of = typename trait_for<Format>::type;

template <class Trait>
inline constexpr weight_format format_of = format_for<Trait>::value;

/// Unpacks the `index`-th 32 weights of a block by `Trait::unpack`, with the caller's copy of the codebook,
/// such as one in GPU shared memory. A format without a codebook ignores that argument.
template <class Trait>
STRATA_HOST_DEVICE piece unpack_with(const typename Trait::block& from, int index,
                                     [[maybe_unused]] const typename Trait::codebook_entry* codebook) {
  if constexpr (Trait::codebook_size > 0) {
    return Trait::unpack(from, index, codebook);
  } else {
    return Trait::unpack(from, index);
  }
}

/// Dispatches from a run-time format to its trait type: returns `visit(trait)`. `format` must be quantised.
/// Host code only.
template <class Visitor>
decltype(auto) with_format(weight_format format, Visitor&& visit) {
  switch (format) {
#define STRATA_CASE(name, id, count, bytes) \
  case weight_format::name:                 \
    return visit(formats::name{});
    STRATA_QUANTISED_FORMATS(STRATA_CASE)
#undef STRATA_CASE
    default:
      __builtin_trap();
  }
}

/// The same dispatch for F32, F16 and BF16: returns `visit(element)` with a `float`, `float16` or `bfloat16`.
template <class Visitor>
decltype(auto) with_float_format(weight_format format, Visitor&& visit) {
  if (format == weight_format::f16) return visit(float16{});
  if (format == weight_format::bf16) return visit(bfloat16{});
  return visit(float{});
}

}  // namespace strata::detail
