// The integer GEMM of a dense matrix and many input rows, on NVIDIA's tensor cores. Its weights have been
// unpacked beforehand, so its loop has no branches, and formats with the same kinds of scales share a kernel.
//
// A thread block multiplies bands of 128 weight rows by a tile of 128 input rows. Shared memory holds one
// group (256 columns) of each, and one half is refilled while the other is multiplied.

#include "gpu/prefill/mma_piece.hpp"
#include "gpu/prefill/outputs.hpp"

namespace strata::detail::gpu::prefill {

#ifdef STRATA_MMA

namespace {

constexpr int tile_rows = dense_tile_rows, band_warps = usual_block_warps;
constexpr int warp_eights = 8, warp_inputs = 8 * warp_eights;
constexpr int threads = band_warps * tile_rows / warp_inputs * warp_size;

template <class Format>
struct dense_memory {
  alignas(128) std::byte codes[tile_rows * input_stride];
  std::byte images[band_warps][weight_image<Format>::bytes];
  /// A group's notes are read until its end, so consecutive groups alternate between two sides.
  std::byte notes[2][tile_rows * weight_group<Format>::notes_stride];
};

/// One thread's share of the copies into a `dense_memory`.
template <class Format>
class dense_copier {
  using group = weight_group<Format>;
  using image = weight_image<Format>;
  static constexpr int pass_rows = threads / 8, image_threads = threads / band_warps,
                       note_threads = threads / tile_rows;

 public:
  STRATA_DEVICE dense_copier(const integer_gemm& job, int first_input, int band)
      : input_(job.input),
        images_(job.unpacked +
                (std::size_t{1} * band * input_.groups * band_warps + own_image()) * image::bytes +
                image_offset()) {
    const auto first_group = [&](unsigned row) -> unsigned {
      return min(first_input + static_cast<int>(row), job.tiles.whole.count - 1) * input_.groups;
    };
#pragma unroll
    for (int pass = 0; pass < tile_rows / pass_rows; ++pass)
      codes_[pass] = first_group(pass * pass_rows + threadIdx.x / 8) * group_weights + threadIdx.x % 8 * 16;
    notes_ = first_group(threadIdx.x / note_threads) * integer_input::notes_bytes +
             threadIdx.x % note_threads * 16;
  }

  /// The images of a band's groups are followed by those of the next band.
  STRATA_DEVICE void advance(bool moves) { images_ += moves ? band_warps * image::bytes : 0; }

  /// Starts to copy one half of the images and of the inputs' group `index`. The notes go with the first
  /// half.
  template <int Half>
  STRATA_DEVICE void fetch(dense_memory<Format>& to, int index, int side) const {
    constexpr int middle = image::offset_of(group_pieces / 2);
    constexpr int first = Half == 0 ? 0 : middle, end = Half == 0 ? middle : image::bytes;
#pragma unroll
    for (int at = first; at < end; at += 16 * image_threads) {
      if (at + 16 * image_threads <= end || image_offset() < end - at)
        copy_async16(to.images[own_image()] + image_offset() + at, images_ + at);
    }
    const std::byte* codes = input_.codes + index * group_weights;
    std::byte* own = to.codes + chunk_offset(threadIdx.x / 8, threadIdx.x % 8);
#pragma unroll
    for (int pass = 0; pass < tile_rows / pass_rows; ++pass)
      copy_async16(own + pass * pass_rows * input_stride + 128 * Half, codes + codes_[pass] + 128 * Half);
    if constexpr (Half == 0) {
      const int chunk = static_cast<int>(threadIdx.x % note_threads);
      const std::byte* notes = input_.notes + (notes_ + index * integer_input::notes_bytes);
      std::byte* own_notes = to.notes[side] + threadIdx.x / note_threads * group::notes_stride + 16 * chunk;
#pragma unroll
      for (int ahead = 0; ahead < group::note_chunks; ahead += note_threads)
        if (chunk < group::note_chunks - ahead) copy_async16(own_notes + 16 * ahead, notes + 16 * ahead);
    }
  }

 private:
  STRATA_DEVICE static int own_image() { return static_cast<int>(threadIdx.x / image_threads); }
  STRATA_DEVICE static int image_offset() { return static_cast<int>(threadIdx.x % image_threads * 16); }

  const integer_input& input_;
  const std::byte* images_;
  unsigned codes_[tile_rows / pass_rows];  ///< The offsets of this thread's bytes of the first group.
  unsigned notes_;
};

/// A warp's operands for one piece.
template <class Format>
struct dense_operands {
  mma_piece<Format> piece;
  mma_block<Format> block;  ///< Only read with a block's last piece.
  std::uint32_t inputs[warp_eights / 2][4];

  STRATA_DEVICE void read(const std::byte* image, const std::byte* codes, int p) {
    weight_image<Format>::for_each_part(image, p, piece, block, [](auto& part, const std::byte* from) {
      const uint4 four = object_at<uint4>(from);
      memcpy(part, &four, sizeof four);
    });
    const int lane = lane_index();
    const std::byte* own = codes + chunk_offset(lane % 8 + lane / 16 * 8, 2 * p + lane / 8 % 2);
#pragma unroll
    for (int i = 0; i < warp_eights / 2; ++i) load_fragments(inputs[i], own + 16 * i * input_stride);
  }
};

/// Thread block (x, y, z) multiplies tile z * gridDim.x + x by the y-th run of `bands` bands. The blocks that
/// run together thus share a few tiles and a few bands, which they read from VRAM only once. A group's sum is
/// multiplied by `unit`.
template <class Format>
__global__ void __launch_bounds__(threads, 1) dense_kernel(integer_gemm job, int bands, float unit) {
  using group = weight_group<Format>;
  auto& shared = *dynamic_shared<dense_memory<Format>>();
  const int warp = static_cast<int>(threadIdx.x / warp_size), lane = lane_index();
  const int first_input = (blockIdx.z * gridDim.x + blockIdx.x) * tile_rows, groups = job.input.groups;
  const int first_band = blockIdx.y * bands,
            end_band = min(first_band + bands, ceil_div(job.rows, +dense_band_rows));
  release_dependents();
  await_inputs();
  if (first_input >= job.tiles.whole.count) return;

  dense_copier<Format> copier(job, first_input, first_band);
  copier.template fetch<0>(shared, 0, 0);
  copier.template fetch<1>(shared, 0, 0);
  await_block_copies();
  const int own_input = warp / band_warps * warp_inputs;
  const std::byte *image = shared.images[warp % band_warps], *codes = shared.codes + own_input * input_stride;
  dense_operands<Format> operands;
  operands.read(image, codes, 0);

  for (int band = first_band, side = 0; band < end_band; ++band) {
    float totals[2 * warp_eights][quad_rows] = {};
#pragma unroll 1
    for (int index = 0; index < groups; ++index, side ^= 1) {
      // After the last group, it fetches weights and inputs that nothing uses.
      const int next = index + 1 < groups ? index + 1 : 0;
      copier.advance(next > 0 || band + 1 < end_band);
      mma_sums<Format> products[warp_eights];
      float sums[2 * warp_eights][quad_rows];
#pragma unroll
      for (int p = 0; p < group_pieces; ++p) {
#pragma unroll
        for (int e = 0; e < warp_eights; ++e) {
          if (p % group::block_pieces == 0) products[e] = {};
          products[e].add(operands.piece, operands.inputs[e / 2] + e % 2 * 2);
          if ((p + 1) % group::block_pieces != 0) continue;
          const std::byte* notes = shared.notes[side] + (own_input + 8 * e) * group::notes_stride;
          products[e].finish(
              sums + 2 * e, p / group::block_pieces, operands.block, notes,
              {&group::notes_at(notes, lane % 4 * 2), &group::notes_at(notes, lane % 4 * 2 + 1)});
        }
        if (p % 4 == 3) await_block_copies();
        operands.read(image, codes, (p + 1) % group_pieces);
        if (p == 3) copier.template fetch<0>(shared, next, side ^ 1);
        if (p == 7) copier.template fetch<1>(shared, next, side ^ 1);
      }
#pragma unroll
      for (int i = 0; i < 2 * warp_eights * quad_rows; ++i) {
        float& total = totals[i / quad_rows][i % quad_rows];
        total = fmaf(sums[i / quad_rows][i % quad_rows], unit, total);
      }
    }
    const int row = band * dense_band_rows + warp % band_warps * most_warp_rows + lane / 4 * quad_rows;
    store_outputs<quad_rows>(job, row, [&](auto store) {
#pragma unroll
      for (int i = 0; i < 2 * warp_eights; ++i) {
        const int input = first_input + own_input + i / 2 * 8 + lane % 4 * 2 + i % 2;
        store(input < job.tiles.whole.count, input, totals[i]);
      }
    });
  }
  await_block_copies();
}

/// The bands that a thread block takes. More amortise its start-up, but load the multiprocessors less evenly.
int bands_per_block(const stream& on, int all_bands, int tiles, int groups) {
  constexpr int most = 16;
  const auto cost = [&](int bands) {  // Starting up takes about as long as a group.
    return ceil_div(ceil_div(all_bands, bands) * tiles, on.multiprocessors) * (bands * groups + 1);
  };
  int best = 1;
  for (int bands = 2; bands <= most; ++bands) best = cost(bands) < cost(best) ? bands : best;
  return best;
}

/// Calls `visit` with the first of the candidates whose image is laid out like that of `Format`.
template <class Format, class Candidate, class... Others, class Visit>
decltype(auto) with_first_alike(Visit visit) {
  if constexpr (Format::weights == Candidate::weights && Format::has_minimums == Candidate::has_minimums &&
                weight_group<Format>::spans == weight_group<Candidate>::spans) {
    return visit(Candidate{});
  } else {
    return with_first_alike<Format, Others...>(visit);
  }
}

/// Calls `visit(the format whose kernel serves, gain)`, if the format has images.
template <class Visit>
void with_kernel_format(weight_format format, Visit visit) {
  with_format(format, [&]<class Format>(Format) {
    using namespace formats;
    if constexpr (has_images<Format>) {
      with_first_alike<Format, q2_k, q3_k, q4_k, q6_k, iq4_xs, q8_0>(
          [&](auto alike) { visit(alike, weight_group<Format>::gain); });
    }
  });
}

}  // namespace

std::size_t unpacked_band_bytes(const stream& on, weight_format format, int columns) {
  std::size_t bytes = 0;
  with_kernel_format(format, [&]<class Format>(Format, int) {
    if (sizeof(dense_memory<Format>) <= on.max_shared_bytes) bytes = band_warps * weight_image<Format>::bytes;
  });
  return bytes * ceil_div(columns, group_weights);
}

void multiply_unpacked(const stream& on, weight_format format, const integer_gemm& job) {
  constexpr int adjacent_tiles = 8;
  const int all_bands = ceil_div(job.rows, dense_band_rows),
            tiles = ceil_div(job.tiles.whole.count, tile_rows);
  const int bands = bands_per_block(on, all_bands, tiles, job.input.groups);
  const dim3 grid(std::min(tiles, adjacent_tiles), ceil_div(all_bands, bands),
                  ceil_div(tiles, adjacent_tiles));
  with_kernel_format(format, [&]<class Format>(Format, int gain) {
    launch(on, entry_point<dense_kernel<Format>>, grid, dim3(threads), sizeof(dense_memory<Format>), job,
           bands, 1.0F / static_cast<float>(gain));
  });
}

#else

std::size_t unpacked_band_bytes(const stream& /*on*/, weight_format /*format*/, int /*columns*/) { return 0; }

#endif

}  // namespace strata::detail::gpu::prefill
