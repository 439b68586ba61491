// A block copies a tile of rows to shared memory. Each warp takes one group of all those rows, and rounds
// that group of the input for itself.

#include "gpu/decode/lane_products.hpp"

#include <algorithm>

#include "gpu/decode/lane_formats.hpp"

namespace strata::detail::gpu::decode {
namespace {

constexpr int most_threads = 16 * warp_size;
constexpr std::size_t most_shared_bytes = 64 << 10;

/// Which of the header's three products a kernel is.
enum class role { inward, outward, gated };

struct lane_plan : lane_product {
  const group_list* list;
  small_divisor by_picks;
  std::size_t offset;  ///< In an expert: of the up if inward, and of the matrix if outward.
  const std::byte* weights;
  const float* gate;
  int row_bytes;
};

/// What a block multiplies. A dense matrix has a block for each row of the window.
struct block_work {
  const std::byte* weights;
  int inputs;
  uint4 picks;  ///< Those to come, in 16 bits each.

  STRATA_DEVICE int take_pick() {
    const int pick = static_cast<int>(picks.x & 0xFFFF);
    picks = {byte_perm(picks.x, picks.y, 0x5432), byte_perm(picks.y, picks.z, 0x5432),
             byte_perm(picks.z, picks.w, 0x5432), picks.w >> 16};
    return pick;
  }
};

STRATA_DEVICE block_work expert_work(const lane_plan& plan) {
  // Before the wait, the L1 cache may still hold an earlier layer's list.
  const auto* from = reinterpret_cast<const uint4*>(plan.list->groups + blockIdx.y);
  const uint4 words[] = {load_fresh(from), load_fresh(from + 1)};
  pick_group group;
  static_assert(sizeof group == sizeof words && sizeof group.picks == sizeof words[1]);
  memcpy(&group, words, sizeof group);
  return {group.weights, group.count, words[1]};
}

template <class Format, role Role>
class lane_tile {
 public:
  using trait = typename Format::trait;
  static constexpr int rows = Format::lane_rows * warp_size;
  static constexpr int out_rows = Role == role::inward ? rows / 2 : rows;
  static constexpr int codebook_bytes = trait::codebook_size * sizeof(typename trait::codebook_entry);

  /// Shared memory holds the codebook, each warp's part, and the weights.
  struct warp_part {
    shared_group input;
    float sums[2][rows];  ///< Inputs take turns.
  };

  STRATA_DEVICE explicit lane_tile(const lane_plan& plan) : plan_(plan) {}

  /// An inward tile has some rows of the gate, and then the same rows of the up.
  STRATA_DEVICE void start_copies(const std::byte* matrix) const {
    const int half = rows / 2 * plan_.row_bytes;
    const std::byte* first = matrix + static_cast<std::size_t>(first_row()) * plan_.row_bytes;
    const std::byte* second = Role == role::inward ? first + plan_.offset : first + half;
    const int own = 16 * static_cast<int>(threadIdx.x), stride = 16 * warp_size * warps_;
#pragma unroll 1
    for (int at = own; at < half; at += stride) {
      copy_async16(weights() + at, first + at);
      copy_async16(weights() + half + at, second + at);
    }
#pragma unroll 1
    for (int at = own; at < codebook_bytes; at += stride)
      copy_async16(dynamic_shared<std::byte>() + at,
                   reinterpret_cast<const std::byte*>(trait::codebook()) + at);
    commit_copies();
  }

  STRATA_DEVICE eight_inputs load_input(int pick) const {
    if (column() + 8 * lane_index() >= plan_.columns) return {};
    const int at = (Role == role::inward ? plan_.by_picks.divide(pick) : pick) * plan_.columns + column();
    const eight_inputs values = Format::load(plan_.input + at);
    if (Role != role::gated) return values;
    const eight_inputs gates = Format::load(plan_.gate + at);
    const auto gated = [](const float4& g, const float4& v) {
      return float4{swiglu(g.x, v.x), swiglu(g.y, v.y), swiglu(g.z, v.z), swiglu(g.w, v.w)};
    };
    return {gated(gates.low, values.low), gated(gates.high, values.high)};
  }

  STRATA_DEVICE void round_input(const eight_inputs& values) const {
    constexpr int block_lanes = trait::weights / 8;
    float largest = fmaxf(largest_of(values.low), largest_of(values.high));
#pragma unroll
    for (int apart = 1; apart < block_lanes; apart *= 2)
      largest = fmaxf(largest, shuffle_xor(largest, apart));
    const activation_step step = step_for(largest);
    const uint2 codes{rounded(values.low, step), rounded(values.high, step)};
    int offset = 0;
    if constexpr (requires { Format::offset(0, 0); }) {
      offset = Format::offset(codes.x, codes.y);
#pragma unroll
      for (int apart = 1; apart < block_lanes; apart *= 2) offset += shuffle_xor(offset, apart);
    }
    shared_group& to = parts()[warp_].input;
    reinterpret_cast<uint2*>(to.codes)[lane_index()] = codes;
    if (lane_index() % block_lanes == 0) to.steps[lane_index() / block_lanes] = {step.scale, offset};
    sync_warp();
  }

  STRATA_DEVICE void multiply(int turn) const {
    constexpr int group_bytes = group_weights / trait::weights * sizeof(typename trait::block);
    warp_part& own = parts()[warp_];
    float sums[Format::lane_rows] = {};
    Format::multiply(sums, {weights() + (lane_index() * plan_.row_bytes + warp_ * group_bytes),
                            warp_size * plan_.row_bytes, plan_.columns - column(), &own.input,
                            dynamic_shared<std::byte>()});
#pragma unroll
    for (int i = 0; i < Format::lane_rows; ++i) own.sums[turn][i * warp_size + lane_index()] = sums[i];
  }

  /// The last warp, whose group may be short, adds up the groups.
  STRATA_DEVICE void store(int turn, int pick) const {
    if (warp_ != warps_ - 1) return;
    float sums[Format::lane_rows] = {};
#pragma unroll 2
    for (int group = 0; group < warps_; ++group) {
#pragma unroll
      for (int i = 0; i < Format::lane_rows; ++i)
        sums[i] += parts()[group].sums[turn][i * warp_size + lane_index()];
    }
    float* out = plan_.out + (pick * plan_.rows + first_row() + lane_index());
    if constexpr (Role == role::inward) {
      static_assert(Format::lane_rows <= 2);
      const float up =
          Format::lane_rows == 1 ? shuffle_xor(sums[0], warp_size / 2) : sums[Format::lane_rows - 1];
      if (lane_index() < out_rows) *out = swiglu(sums[0], up);
    } else {
#pragma unroll
      for (int i = 0; i < Format::lane_rows; ++i) out[i * warp_size] = sums[i];
    }
  }

 private:
  STRATA_DEVICE int first_row() const { return static_cast<int>(blockIdx.x) * out_rows; }
  STRATA_DEVICE int column() const { return warp_ * group_weights; }
  STRATA_DEVICE static warp_part* parts() {
    return reinterpret_cast<warp_part*>(dynamic_shared<std::byte>() + codebook_bytes);
  }
  STRATA_DEVICE std::byte* weights() const { return reinterpret_cast<std::byte*>(parts() + warps_); }

  const lane_plan& plan_;
  int warp_ = static_cast<int>(threadIdx.x / warp_size), warps_ = static_cast<int>(blockDim.x / warp_size);
};

/// An inward kernel lets the next one start only after its own wait. The list and the experts are then final,
/// so an outward kernel may copy them early. A gated one does the same, as the experts' blocks spread better
/// once the kernels before it have left.
template <class Format, role Role>
__global__ void __launch_bounds__(most_threads) multiply_tiles(const __grid_constant__ lane_plan plan) {
  const lane_tile<Format, Role> tile(plan);
  if (Role == role::inward) await_inputs();
  if (Role == role::outward) release_dependents();
  block_work work =
      Role == role::gated ? block_work{plan.weights, 1, {blockIdx.y, 0, 0, 0}} : expert_work(plan);
  if (work.inputs == 0) return await_inputs();

  int pick = work.take_pick();
  if (Role != role::inward) {
    tile.start_copies(work.weights + plan.offset);
    await_inputs();
  }
  if (Role == role::gated) release_dependents();
  // These loads would otherwise queue behind the copies.
  eight_inputs values = tile.load_input(pick);
  if (Role == role::inward) tile.start_copies(work.weights);

#pragma unroll 1
  for (int i = 0; i < work.inputs; ++i) {
    tile.round_input(values);
    const int next = work.take_pick();
    if (i + 1 < work.inputs) values = tile.load_input(next);
    if (i == 0) {
      await_copies<0>();
      sync_block();
      if (Role == role::inward) release_dependents();
    }
    tile.multiply(i % 2);
    sync_block();
    tile.store(i % 2, pick);
    pick = next;
  }
}

/// Blocks that start early go wherever there is room, and would crowd onto a few multiprocessors. Each asks
/// for so much shared memory that a multiprocessor holds only its share of them.
std::size_t spreading_bytes(const stream& on, int blocks) {
  constexpr std::size_t reserved = 1024;  // What the driver adds to each block.
  if (!on.overlaps_launches) return 0;
  return (on.max_shared_bytes + reserved) / (ceil_div(blocks, on.multiprocessors) + 1);
}

template <class Format, role Role>
bool launch_tiles(const stream& on, lane_plan plan, int matrices) {
  using tile = lane_tile<Format, Role>;
  const int groups = ceil_div(plan.columns, group_weights);
  plan.row_bytes = static_cast<int>(bytes_of(plan.format, plan.columns));
  const std::size_t needed = tile::codebook_bytes + groups * sizeof(typename tile::warp_part) +
                             static_cast<std::size_t>(tile::rows) * plan.row_bytes;
  if (plan.columns % Format::column_multiple != 0 || plan.rows % tile::out_rows != 0 ||
      groups * warp_size > most_threads || needed > std::min(most_shared_bytes, on.max_shared_bytes))
    return false;
  const int tiles = plan.rows / tile::out_rows;
  launch(on, multiply_tiles<Format, Role>, dim3(tiles, matrices), groups * warp_size,
         std::max(needed, spreading_bytes(on, tiles * matrices)), plan);
  return true;
}

}  // namespace

bool inward_by_lanes(const stream& on, const lane_product& product, const expert_source& experts,
                     std::size_t up_offset) {
  const lane_plan plan{product, experts.list, small_divisor::of(experts.picks_per_input), up_offset};
  const auto with = [&](auto format) {
    return launch_tiles<decltype(format), role::inward>(on, plan, experts.most_groups);
  };
  switch (product.format) {
    case weight_format::q2_0:
      return with(q2_0_lanes<uint2>{});
    case weight_format::iq2_s:
      return with(plain_lanes<formats::iq2_s>{});
    case weight_format::iq2_xxs:
      return with(plain_lanes<formats::iq2_xxs>{});
    case weight_format::iq3_xxs:
      return with(plain_lanes<formats::iq3_xxs>{});
    case weight_format::iq3_s:
      return with(plain_lanes<formats::iq3_s>{});
    default:
      return false;
  }
}

bool outward_by_lanes(const stream& on, const lane_product& product, const expert_source& experts,
                      std::size_t offset) {
  const lane_plan plan{product, experts.list, {}, offset};
  const auto with = [&](auto format) {
    return launch_tiles<decltype(format), role::outward>(on, plan, experts.most_groups);
  };
  if (product.format == weight_format::q2_0) return with(q2_0_lanes<std::uint32_t>{});
  return product.format == weight_format::iq4_nl && with(plain_lanes<formats::iq4_nl>{});
}

bool gated_by_lanes(const stream& on, const lane_product& product, int window_rows, const std::byte* weights,
                    const float* gate) {
  const lane_plan plan{product, nullptr, {}, 0, weights, gate};
  return product.format == weight_format::iq4_nl &&
         launch_tiles<plain_lanes<formats::iq4_nl>, role::gated>(on, plan, window_rows);
}

}  // namespace strata::detail::gpu::decode
