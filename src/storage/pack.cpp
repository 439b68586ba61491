// File format: a header, a record for each layer, a hash that identifies the model's files (`source_mark`;
// not in version 1), and then the experts by layer and index. Each expert is in the packed layout that
// devices use, and is aligned for direct I/O. Numbers are little-endian.
#include "strata/storage/pack.hpp"

#include <algorithm>
#include <future>

#include "expert_reads.hpp"
#include "pack_verdicts.hpp"
#include "strata/core/fail.hpp"
#include "strata/os/drive_probe.hpp"
#include "strata/os/staged_file.hpp"

namespace strata::detail {
namespace {

struct pack_header {
  std::array<char, 12> magic{'S', 'T', 'R', 'A', 'T', 'A', '-', 'P', 'A', 'C', 'K', '\n'};
  std::uint32_t version = 2;
  std::uint64_t layers = 0;
};

struct layer_record {
  std::uint32_t width, inner, count;
  std::array<std::uint32_t, 3> formats;  ///< The GGUF type ids of gate, up and down.

  friend bool operator==(const layer_record&, const layer_record&) = default;
};

constexpr std::uint64_t most_layers = 4096;
constexpr std::size_t batch_bytes = 64 * mib;

layer_record record_of(const expert_shape& shape) {
  const auto word = [](auto value) { return static_cast<std::uint32_t>(value); };
  return {word(shape.width),
          word(shape.inner),
          word(shape.count),
          {word(shape.gate), word(shape.up), word(shape.down)}};
}

std::size_t stride_of(const layer_experts& moe_layer) {
  return round_up(moe_layer.shape.packed_bytes(), direct_alignment);
}

std::size_t mark_offset(const pack_header& header) {
  return sizeof header + header.layers * sizeof(layer_record);
}

std::size_t head_bytes(const pack_header& header) {
  return round_up(mark_offset(header) + (header.version > 1 ? sizeof(source_mark) : 0), direct_alignment);
}

void write_head(staged_file& out, const expert_catalogue& experts) {
  const pack_header header{.layers = experts.size()};
  out.append(std::as_bytes(std::span(&header, 1)));
  for (const layer_experts& moe_layer : experts) {
    const layer_record record = record_of(moe_layer.shape);
    out.append(std::as_bytes(std::span(&record, 1)));
  }
  const source_mark mark = mark_of(experts);
  out.append(std::as_bytes(std::span(mark)));
  out.append(std::vector<std::byte>(head_bytes(header) - out.size()));
}

[[noreturn]] void reject(const file& pack, std::string_view why) {
  fail("{} {}; run strata-cli pack again, or delete it", pack.path().string(), why);
}

/// A quick check that compares up to 4 KiB from each of three places: the first expert's gate, the middle
/// expert's up and the last expert's down matrix.
bool samples_agree(const layer_experts& source, const layer_experts& packed) {
  const auto sample = [](const layer_experts& moe_layer, std::size_t index) {
    const expert_part& part = moe_layer.parts[index];
    const std::uint64_t first = part.offset_of(static_cast<int>(index) * (moe_layer.shape.count - 1) / 2);
    std::vector<std::byte> bytes(std::min(part.bytes, direct_alignment));
    part.source->read_at(first + (index == 0 ? 0 : part.bytes - bytes.size()), bytes);
    return bytes;
  };
  for (std::size_t index = 0; index < source.parts.size(); ++index)
    if (sample(source, index) != sample(packed, index)) return false;
  return true;
}

/// Compares every expert in the model's files with its copy in the pack, and stops at the first difference.
bool all_bytes_agree(std::span<const layer_experts> source, const expert_catalogue& packed,
                     const progress_callback& progress) {
  std::uint64_t done = 0, total = 0;
  for (const layer_experts& moe_layer : source) total += moe_layer.packed_bytes();
  const auto read = [](const expert_part& part, int expert, std::string& bytes) -> const std::string& {
    bytes.resize(part.bytes);
    part.source->read_at(part.offset_of(expert), std::as_writable_bytes(std::span(bytes)));
    return bytes;
  };
  std::string wanted, found;
  bool same = true;
  for (std::size_t layer = 0; same && layer < source.size(); ++layer) {
    const layer_experts& moe_layer = source[layer];
    for (int expert = 0; same && expert < moe_layer.shape.count; ++expert)
      for (std::size_t index = 0; same && index < moe_layer.parts.size(); ++index)
        same =
            read(moe_layer.parts[index], expert, wanted) == read(packed[layer].parts[index], expert, found);
    done = same ? done + moe_layer.packed_bytes() : total;
    if (progress) progress("Verifying the pack", done, total);
  }
  return same;
}

/// Throws unless the pack holds exactly the model's experts. Sampling is not enough, because a fine-tune may
/// differ in a single expert. So it compares every byte, unless the pack's header says that it was written
/// from these very files, or an earlier comparison's result was saved (`pack_verdict`).
void verify(const file& pack, const pack_header& header, std::span<const layer_experts> source,
            const expert_catalogue& packed, const progress_callback& progress) {
  const source_mark mark = mark_of(source);
  source_mark written_from{};
  if (header.version > 1) pack.read_at(mark_offset(header), std::as_writable_bytes(std::span(written_from)));
  if (written_from == mark) return;

  pack_verdict verdict(pack, mark);
  std::optional<bool> same = verdict.recall();
  if (!same) {
    if (!verdict.prepare_to_record())
      fail("{} would have to be verified at every start; make its folder or your cache folder writable",
           pack.path().string());
    same = all_bytes_agree(source, packed, progress);
    verdict.record(*same);
  }
  if (!*same) reject(pack, "is of another model");
}

}  // namespace

std::uint64_t write_pack(const expert_catalogue& experts, const std::filesystem::path& folder,
                         const progress_callback& progress) {
  std::uint64_t total = head_bytes({.layers = experts.size()});
  for (const layer_experts& moe_layer : experts) total += stride_of(moe_layer) * moe_layer.shape.count;
  create_folder(folder);
  require_free_space(folder, total, "free some space; the model runs as fast without a pack");
  const std::filesystem::path target = folder / pack_name;
  const auto magic = pack_header{}.magic;
  replaceable(target, {magic.data(), magic.size()}, "one of Strata's packs");
  const file_lock turn(std::filesystem::path(target) += ".lock");
  staged_file out(target, staged_file::mode::fresh);
  write_head(out, experts);

  // About 64 MiB of experts are written while the next are read.
  std::vector<std::byte> reading, writing;
  const std::vector<const file*> files = files_of(experts);
  range_reader reader(files, settings_for_loading(files, total, {}));
  std::future<void> written;
  std::uint64_t done = out.size();
  for (const layer_experts& moe_layer : experts) {
    const std::size_t stride = stride_of(moe_layer);
    const auto most = static_cast<int>(ceil_div(batch_bytes, stride));
    for (int first = 0; first < moe_layer.shape.count; first += most) {
      const int count = std::min(most, moe_layer.shape.count - first);
      reading.assign(count * stride, std::byte{});
      std::vector<byte_range> reads;
      for (int i = 0; i < count; ++i) add_reads(reads, moe_layer, first + i, reading.data() + i * stride);
      reader.start(reads);
      reader.finish();
      if (written.valid()) written.get();
      std::swap(reading, writing);
      written = std::async(std::launch::async, [&] { out.append(writing); });
      if (progress) progress("Packing experts", done += count * stride, total);
    }
  }
  if (written.valid()) written.get();
  out.commit();
  return total;
}

std::unique_ptr<file> open_pack(const std::filesystem::path& path, expert_catalogue& experts,
                                const progress_callback& progress) {
  auto pack = std::make_unique<file>(path);
  const pack_header expected;
  pack_header header{.magic = {}};
  if (pack->size() >= sizeof header) pack->read_at(0, std::as_writable_bytes(std::span(&header, 1)));
  if (header.magic != expected.magic || header.layers > most_layers)
    fail("{} is not one of Strata's packs; move it, or leave it be", path.string());
  if (header.version < 1 || header.version > expected.version) reject(*pack, "is of another version");
  std::uint64_t first = head_bytes(header);
  if (pack->size() < first) reject(*pack, "is truncated");
  std::vector<layer_record> records(std::min<std::size_t>(header.layers, experts.size()));
  pack->read_at(sizeof header, std::as_writable_bytes(std::span(records)));

  expert_catalogue moved = experts;
  for (std::size_t layer = 0; layer < records.size(); ++layer) {
    layer_experts& moe_layer = moved[layer];
    if (records[layer] != record_of(moe_layer.shape)) reject(*pack, "is of another model");
    for (expert_part& part : moe_layer.parts) {
      if (stamp_of(*part.source).modified > stamp_of(*pack).modified)
        reject(*pack, "is older than the model");
      part = {pack.get(), first + part.packed_offset, stride_of(moe_layer), part.bytes, part.packed_offset};
    }
    first += stride_of(moe_layer) * moe_layer.shape.count;
    if (pack->size() < first) reject(*pack, "is truncated");
    if (!samples_agree(experts[layer], moe_layer)) reject(*pack, "is of another model");
  }
  verify(*pack, header, std::span(experts).first(records.size()), moved, progress);
  experts = std::move(moved);
  return pack;
}

}  // namespace strata::detail
