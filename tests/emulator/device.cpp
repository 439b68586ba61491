#include "device.hpp"

#include "strata/core/half.hpp"

namespace strata::detail::gpu {
namespace {

template <class Operands>
Operands& of_lane(void* const* operands, int lane) {
  return *static_cast<Operands*>(operands[lane]);
}

struct exchange_operands {
  std::uint64_t given;
  std::uint64_t taken;
  int source;
  bool relative;
};

void exchange_all(void* const* operands) {
  for (int lane = 0; lane < warp_size; ++lane) {
    if (!operands[lane]) continue;
    auto& own = of_lane<exchange_operands>(operands, lane);
    const int source = (own.relative ? lane ^ own.source : own.source) & (warp_size - 1);
    own.taken = operands[source] ? of_lane<exchange_operands>(operands, source).given : ~std::uint64_t{0};
  }
}

void ballot_all(void* const* operands) {
  std::uint32_t votes = 0;
  for (int lane = 0; lane < warp_size; ++lane) {
    if (operands[lane]) votes |= of_lane<std::uint32_t>(operands, lane) << lane;
  }
  for (int lane = 0; lane < warp_size; ++lane) {
    if (operands[lane]) of_lane<std::uint32_t>(operands, lane) = votes;
  }
}

template <class Sum>
struct mma_operands {
  Sum* c;
  const std::uint32_t* a;
  const std::uint32_t* b;
};

std::int16_t widen(std::int8_t value) { return value; }
float widen(float16 value) { return to_float(value); }
float widen(bfloat16 value) { return to_float(value); }

template <class Element, class Wide>
void unpack(std::uint32_t word, Wide* to) {
  Element elements[sizeof word / sizeof(Element)];
  memcpy(elements, &word, sizeof word);
  for (const Element element : elements) *to++ = widen(element);
}

/// Emulates one MMA for a whole warp. cuda/tensor_cores.hpp describes the fragments' layout.
template <class Element, class Sum, int Halves>
void multiply_all(void* const* operands) {
  emulator::require_whole_warp(operands);
  constexpr int per_word = sizeof(std::uint32_t) / sizeof(Element);
  constexpr int depth = Halves * 4 * per_word;
  decltype(widen(Element{})) rows[16][depth], columns[8][depth];
  for (int lane = 0; lane < warp_size; ++lane) {
    const auto& own = of_lane<mma_operands<Sum>>(operands, lane);
    for (int half = 0; half < Halves; ++half) {
      const int k = (4 * half + lane % 4) * per_word;
      unpack<Element>(own.a[2 * half], &rows[lane / 4][k]);
      unpack<Element>(own.a[2 * half + 1], &rows[lane / 4 + 8][k]);
      unpack<Element>(own.b[half], &columns[lane / 4][k]);
    }
  }
  for (int lane = 0; lane < warp_size; ++lane) {
    for (int i = 0; i < 4; ++i) {
      Sum sum = 0;
      for (int k = 0; k < depth; ++k) sum += rows[lane / 4 + i / 2 * 8][k] * columns[lane % 4 * 2 + i % 2][k];
      of_lane<mma_operands<Sum>>(operands, lane).c[i] += sum;
    }
  }
}

template <class Element, int Halves, class Sum>
void multiply(Sum* c, const std::uint32_t* a, const std::uint32_t* b) {
  mma_operands<Sum> own{c, a, b};
  emulator::meet_warp(multiply_all<Element, Sum, Halves>, &own);
}

struct load_operands {
  std::uint32_t* fragments;
  const std::uint16_t* row;
};

template <bool Transposed>
void load_all(void* const* operands) {
  emulator::require_whole_warp(operands);
  for (int lane = 0; lane < warp_size; ++lane) {
    for (int m = 0; m < 4; ++m) {
      const auto at = [&](int along) -> std::uint32_t {
        const int row = Transposed ? along : lane / 4;
        return of_lane<load_operands>(operands, 8 * m + row).row[Transposed ? lane / 4 : along];
      };
      of_lane<load_operands>(operands, lane).fragments[m] = at(lane % 4 * 2) | at(lane % 4 * 2 + 1) << 16;
    }
  }
}

template <bool Transposed>
void load(std::uint32_t* fragments, const void* shared_row) {
  if (reinterpret_cast<std::uintptr_t>(shared_row) % 16 != 0)
    emulator::fault("a misaligned row of a fragment");
  load_operands own{fragments, static_cast<const std::uint16_t*>(shared_row)};
  emulator::meet_warp(load_all<Transposed>, &own);
}

}  // namespace

std::uint64_t emulator::exchange(std::uint64_t bits, int lane, bool relative) {
  exchange_operands own{bits, 0, lane, relative};
  meet_warp(exchange_all, &own);
  return own.taken;
}

void emulator::require_whole_warp(void* const* operands) {
  for (int lane = 0; lane < warp_size; ++lane) {
    if (!operands[lane]) fault("an operation of the whole warp lacks a lane");
  }
}

void sync_warp() {
  emulator::meet_warp([](void* const* /*operands*/) {}, nullptr);
}

std::uint32_t ballot(bool predicate) {
  std::uint32_t votes = predicate;
  emulator::meet_warp(ballot_all, &votes);
  return votes;
}

int dot4(std::uint32_t a, std::uint32_t b, int sum) {
  const auto product = [&](int shift) {
    return static_cast<std::int8_t>(a >> shift) * static_cast<std::int8_t>(b >> shift);
  };
  return sum + product(0) + product(8) + product(16) + product(24);
}

std::uint32_t byte_perm(std::uint32_t low, std::uint32_t high, std::uint32_t selector) {
  const std::uint64_t bytes = std::uint64_t{high} << 32 | low;
  const auto chosen = [&](int i) {
    return static_cast<std::uint32_t>(bytes >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
  };
  return chosen(0) | chosen(1) | chosen(2) | chosen(3);
}

void mma_s8(int (&c)[4], const std::uint32_t (&a)[2], const std::uint32_t (&b)[1]) {
  multiply<std::int8_t, 1>(c, a, b);
}

void mma_s8(int (&c)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
  multiply<std::int8_t, 2>(c, a, b);
}

void mma_f16(float (&c)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
  multiply<float16, 2>(c, a, b);
}

void mma_bf16(float (&c)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
  multiply<bfloat16, 2>(c, a, b);
}

void load_fragments(std::uint32_t (&fragments)[4], const void* shared_row) {
  load<false>(fragments, shared_row);
}

void load_fragments_transposed(std::uint32_t (&fragments)[4], const void* shared_row) {
  load<true>(fragments, shared_row);
}

}  // namespace strata::detail::gpu
