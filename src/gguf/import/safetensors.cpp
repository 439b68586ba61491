#include "safetensors.hpp"

#include <algorithm>
#include <set>

#include "../header.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/half.hpp"
#include "strata/core/sizes.hpp"
#include "strata/core/wording.hpp"
#include "strata/gguf/import.hpp"
#include "strata/gguf/json_node.hpp"
#include "strata/gguf/names.hpp"

namespace strata::detail {
namespace {

constexpr std::int64_t max_file_bytes = std::int64_t{1} << 48;

[[noreturn]] void damaged(const file& source, std::string_view cause) {
  fail("{} is damaged: {}; download it again", source.path().string(), cause);
}

void require_size(const file& source, std::uint64_t size) {
  if (source.size() < size)
    fail("{} is truncated: it has {} bytes, and needs {}; download it again", source.path().string(),
         source.size(), size);
}

/// Reads the JSON header. A safetensors file is a 64-bit length, that many bytes of JSON, and the tensor
/// data.
std::string read_header(const file& source) {
  refuse_lfs_pointer(source);
  std::uint64_t length = 0;
  require_size(source, sizeof length);
  source.read_at(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > json_node::max_bytes) damaged(source, fmt::format("it claims a header of {} bytes", length));
  require_size(source, sizeof length + length);
  std::string header(length, '\0');
  source.read_at(sizeof length, std::as_writable_bytes(std::span(header)));
  return header;
}

stored_tensor describe_tensor(const file& source, const json_node& entry, std::uint64_t data_start) {
  const std::string_view type = entry["dtype"].text();
  const auto format = format_named(type);
  if (!format || is_quantised(*format))
    fail("{} stores {} as {}, and only F32, F16 and BF16 are read; use the unquantised checkpoint or a GGUF",
         source.path().string(), quote(entry.name()), quote(type));

  stored_tensor tensor{.source = &source, .format = *format, .bytes = bytes_of(*format, 1)};
  for (const json_node& extent : entry["shape"].elements()) {
    tensor.shape.push_back(extent.integer(1, max_file_bytes));
    tensor.bytes = saturating_product(tensor.bytes, static_cast<std::uint64_t>(tensor.shape.back()));
  }
  if (tensor.bytes > std::uint64_t{max_file_bytes})
    damaged(source, fmt::format("tensor {} has an impossible shape", quote(entry.name())));
  const std::vector<json_node> range = entry["data_offsets"].elements();
  if (range.size() != 2) entry["data_offsets"].reject("a start and an end");
  const std::int64_t start = range[0].integer(0, max_file_bytes);
  if (range[1].integer(0, max_file_bytes) - start != static_cast<std::int64_t>(tensor.bytes))
    damaged(source, fmt::format("the size of {} disagrees with its shape", quote(entry.name())));
  tensor.offset = data_start + static_cast<std::uint64_t>(start);
  return tensor;
}

template <class Stored>
void read_widened(const file& source, std::uint64_t offset, std::span<float> out) {
  std::vector<Stored> stored(out.size());
  source.read_at(offset, std::as_writable_bytes(std::span(stored)));
  std::ranges::transform(stored, out.begin(), [](Stored value) { return to_float(value); });
}

}  // namespace

void stored_tensor::read(std::uint64_t first, std::span<float> out) const {
  const std::uint64_t start = offset + bytes_of(format, first);
  if (format == weight_format::f16) return read_widened<float16>(*source, start, out);
  if (format == weight_format::bf16) return read_widened<bfloat16>(*source, start, out);
  source->read_at(start, std::as_writable_bytes(out));
}

std::vector<std::string> checkpoint_weight_files(const std::filesystem::path& folder) {
  std::error_code ignored;
  if (exists(folder / single_weight_file, ignored) || !exists(folder / weight_index_file, ignored))
    return {std::string(single_weight_file)};
  std::set<std::string> names;
  const json_node weight_map = json_node::read(folder / weight_index_file)["weight_map"];
  for (const json_node& entry : weight_map.fields()) {
    if (!is_plain_file_name(entry.text())) entry.reject("the name of a file in the same folder");
    names.emplace(entry.text());
  }
  if (names.empty()) weight_map.reject("a map from tensors to files");
  return {names.begin(), names.end()};
}

safetensors::safetensors(const std::filesystem::path& folder) : folder_(folder) {
  for (const std::string& name : checkpoint_weight_files(folder)) {
    std::error_code problem;
    if (!exists(folder / name, problem) && !problem)
      fail("{} is missing; download the whole checkpoint in safetensors format", (folder / name).string());
    add_tensors_of(files_.emplace_back(folder / name));
  }
}

void safetensors::add_tensors_of(const file& source) {
  const std::string header = read_header(source);
  std::uint64_t end = sizeof(std::uint64_t) + header.size();
  std::multimap<std::uint64_t, std::uint64_t> sizes_by_offset;
  for (const json_node& entry : json_node::parse(header, source.path().string()).fields()) {
    if (entry.name() == "__metadata__") continue;
    const auto [added, is_new] = tensors_.emplace(entry.name(), describe_tensor(source, entry, end));
    if (!is_new) damaged(source, fmt::format("it repeats {} from another shard", quote(entry.name())));
    sizes_by_offset.emplace(added->second.offset, added->second.bytes);
  }
  // The format allows no gaps, so this also catches a name that one header lists twice.
  for (const auto& [offset, size] : sizes_by_offset) {
    if (offset != end) damaged(source, fmt::format("its tensors overlap or leave a gap at byte {}", offset));
    end += size;
  }
  require_size(source, end);
  if (end != source.size()) damaged(source, "it has bytes that belong to no tensor");
}

}  // namespace strata::detail
