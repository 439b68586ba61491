#include "header.hpp"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "layout.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"
#include "strata/core/wording.hpp"
#include "strata/gguf/header_only.hpp"

namespace strata::detail {
namespace {

// Limits that keep a damaged or hostile header from exhausting memory. Each is many times what the largest
// published model needs.
constexpr std::uint64_t max_header_bytes = 256 * mib;
constexpr std::uint64_t max_keys = 1 << 16;
constexpr std::uint64_t max_tensors = 1 << 20;
constexpr std::uint64_t max_array_elements = 1 << 23;  // Of all arrays together.
constexpr std::uint64_t max_name_bytes = 65535;
constexpr std::uint64_t max_text_bytes = 64 * mib;
constexpr std::uint64_t max_tensor_weights = std::uint64_t{1} << 48;
constexpr std::int64_t max_alignment = 1 << 30;

/// The last bytes of a file that holds only a header.
constexpr std::string_view header_only_mark = "\nStrata left out the weights.\n";

gguf_bytes bytes_in(const file& source) {
  return {source.path().string(), source.size(), std::bind_front(&file::read_at, &source)};
}

std::string text_at(const gguf_bytes& source, std::uint64_t offset, std::uint64_t size) {
  std::string text(size, '\0');
  source.read_at(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

void refuse_pointer_file(const gguf_bytes& source) {
  constexpr std::string_view signature = "version https://git-lfs";
  if (source.size >= signature.size() && text_at(source, 0, signature.size()) == signature)
    fail("{} is a Git LFS pointer, not the file itself; run \"git lfs pull\" in its repository", source.name);
}

/// A buffered, sequential reader of a GGUF's header, with bounds checks.
class header_reader {
 public:
  explicit header_reader(const gguf_bytes& source) : source_(source) {}

  std::uint64_t position() const { return position_; }

  [[noreturn]] void damaged(std::string_view cause) const {
    fail("{} is damaged: {}; download it again", source_.name, cause);
  }

  /// Throws unless the file has `size` more bytes. Call it before allocating, so that a corrupt length field
  /// cannot cause a huge allocation.
  void require(std::uint64_t size) const {
    if (size > source_.size - position_)
      fail("{} is truncated: it ends inside its header, after {} bytes; download it again", source_.name,
           source_.size);
    if (size > max_header_bytes - position_)
      damaged(fmt::format("its header is longer than {}", format_bytes(max_header_bytes)));
  }

  /// Reads `size` bytes. The view is valid until the next read.
  std::string_view bytes(std::uint64_t size) {
    require(size);
    if (position_ + size > buffer_start_ + buffer_.size()) {
      buffer_start_ = position_;
      buffer_.resize(std::min(std::max(size, 256 * kib), source_.size - position_));
      source_.read_at(position_, std::as_writable_bytes(std::span(buffer_)));
    }
    const std::string_view result(buffer_.data() + (position_ - buffer_start_), size);
    position_ += size;
    return result;
  }

  template <class T>
  T number() {
    T value{};
    bytes(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  std::uint64_t count(std::string_view things, std::uint64_t limit) {
    const auto value = number<std::uint64_t>();
    if (value > limit) damaged(fmt::format("it claims {} {}, and the limit is {}", value, things, limit));
    return value;
  }

  std::string text(std::uint64_t limit) { return std::string(bytes(count("bytes in one text", limit))); }

  std::uint64_t array_length() {
    const std::uint64_t length = count("elements in a list", elements_left_);
    elements_left_ -= length;
    return length;
  }

 private:
  const gguf_bytes& source_;
  std::string buffer_;
  std::uint64_t buffer_start_ = 0;
  std::uint64_t position_ = 0;
  std::uint64_t elements_left_ = max_array_elements;
};

void check_signature(header_reader& in, const gguf_bytes& source) {
  const std::string& name = source.name;
  if (source.size == 0) fail("{} is empty; download it again", name);
  refuse_pointer_file(source);
  if (in.bytes(gguf_magic.size()) != gguf_magic)
    fail("{} is not a GGUF file; give a .gguf file, or the folder of a safetensors checkpoint", name);
  const auto version = in.number<std::uint32_t>();
  if (version != 0 && (version & 0xFFFFU) == 0)
    fail("{} is a big-endian GGUF; download the ordinary, little-endian one", name);
  if (version != 2 && version != gguf_version)
    fail("{} is GGUF version {}, and only versions 2 and 3 are read; {}", name, version,
         version == 1 ? "convert the model again with a current converter"
                      : "download it again or update Strata");
}

/// Reads one number of type `Stored`, or an array of them if `list` is true.
template <class Stored>
metadata_value read_numbers(header_reader& in, bool list) {
  using widened = std::conditional_t<std::is_integral_v<Stored>, std::int64_t, double>;
  if (!list) return static_cast<widened>(in.number<Stored>());
  const std::uint64_t length = in.array_length();
  in.require(length * sizeof(Stored));
  std::vector<widened> values(length);
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8 here is a number, not a character.
  for (widened& value : values) value = static_cast<widened>(in.number<Stored>());
  return values;
}

metadata_value read_texts(header_reader& in, bool list) {
  if (!list) return in.text(max_text_bytes);
  const std::uint64_t length = in.array_length();
  in.require(length * sizeof(std::uint64_t));
  std::vector<std::string> values;
  values.reserve(length);
  while (values.size() < length) values.push_back(in.text(max_text_bytes));
  return values;
}

metadata_value read_value(header_reader& in, std::string_view key) {
  auto type = in.number<gguf_type>();
  const bool list = type == gguf_type::array;
  if (list) type = in.number<gguf_type>();
  // clang-format off
  switch (type) {
    case gguf_type::u8: return read_numbers<std::uint8_t>(in, list);
    case gguf_type::i8: return read_numbers<std::int8_t>(in, list);
    case gguf_type::u16: return read_numbers<std::uint16_t>(in, list);
    case gguf_type::i16: return read_numbers<std::int16_t>(in, list);
    case gguf_type::u32: return read_numbers<std::uint32_t>(in, list);
    case gguf_type::i32: return read_numbers<std::int32_t>(in, list);
    case gguf_type::u64: return read_numbers<std::uint64_t>(in, list);
    case gguf_type::i64: return read_numbers<std::int64_t>(in, list);
    case gguf_type::f32: return read_numbers<float>(in, list);
    case gguf_type::f64: return read_numbers<double>(in, list);
    case gguf_type::flag: return list ? read_numbers<std::uint8_t>(in, list) : in.number<std::uint8_t>() != 0;
    case gguf_type::text: return read_texts(in, list);
    case gguf_type::array: in.damaged(fmt::format("the key {} holds nested lists", quote(key)));
  }
  // clang-format on
  in.damaged(fmt::format("the key {} has the unknown type {}", quote(key), static_cast<std::uint32_t>(type)));
}

metadata::entries read_keys(header_reader& in, std::uint64_t count) {
  metadata::entries entries;
  while (entries.size() < count) {
    const std::string key = in.text(max_name_bytes);
    if (!entries.emplace(key, read_value(in, key)).second)
      in.damaged(fmt::format("the key {} appears twice", quote(key)));
  }
  return entries;
}

/// Reads one tensor's entry. Its offset is still relative to the data section; `place_tensors` converts it.
tensor_info read_tensor(header_reader& in, const gguf_bytes& source) {
  tensor_info tensor{.name = in.text(max_name_bytes)};
  const auto rank = in.number<std::uint32_t>();
  if (rank > tensor.shape.size())
    in.damaged(fmt::format("tensor {} has {} dimensions", quote(tensor.name), rank));
  std::uint64_t weights = 1;
  for (std::uint32_t axis = 0; axis < rank; ++axis) {
    const auto extent = in.number<std::uint64_t>();
    weights = saturating_product(weights, extent);
    if (weights == 0 || weights > max_tensor_weights)
      in.damaged(fmt::format("tensor {} has an impossible shape", quote(tensor.name)));
    tensor.shape[axis] = static_cast<std::int64_t>(extent);
  }

  const auto type = in.number<std::uint32_t>();
  const auto format = format_with_id(type);
  if (!format)
    fail(
        "{} stores tensor {} in type {}, which Strata does not read; choose another quantisation, such as "
        "Q4_K_M",
        source.name, quote(tensor.name), type);
  if (tensor.shape[0] % geometry_of(*format).weights != 0)
    in.damaged(fmt::format("tensor {} has rows of {}, which do not fill whole {} blocks", quote(tensor.name),
                           tensor.shape[0], name_of(*format)));
  tensor.format = *format;
  tensor.bytes = bytes_of(*format, weights);
  tensor.offset = in.number<std::uint64_t>();
  return tensor;
}

/// Checks the tensors' offsets, and converts them from offsets in the data section to offsets in the file.
void place_tensors(gguf_header& header, const header_reader& in, const gguf_bytes& source) {
  const std::int64_t stated = header.keys.integer("general.alignment", gguf_default_alignment);
  const auto alignment = static_cast<std::uint64_t>(stated);
  if (stated > max_alignment || stated < 1 || !std::has_single_bit(alignment))
    in.damaged(fmt::format("general.alignment is {}", stated));
  const std::uint64_t data_start = round_up(in.position(), alignment);

  std::vector<tensor_info*> in_order;
  in_order.reserve(header.tensors.size());
  for (tensor_info& tensor : header.tensors) in_order.push_back(&tensor);
  std::ranges::sort(in_order, {}, &tensor_info::offset);
  std::uint64_t end = 0;
  for (tensor_info* tensor : in_order) {
    if (tensor->offset % alignment != 0 || tensor->offset > max_tensor_weights)
      in.damaged(fmt::format("tensor {} has the impossible offset {}", quote(tensor->name), tensor->offset));
    tensor->offset += data_start;
    if (tensor->offset < end) in.damaged(fmt::format("tensor {} overlaps another", quote(tensor->name)));
    end = tensor->offset + tensor->bytes;
  }
  if (end <= source.size) return;
  const std::size_t mark_size = header_only_mark.size();
  header.is_header_only = source.size == in.position() + mark_size &&
                          text_at(source, in.position(), mark_size) == header_only_mark;
  if (!header.is_header_only)
    fail("{} is truncated: it has {} bytes, and its tensors need {}; download it again", source.name,
         source.size, end);
}

gguf_header parse_header(header_reader& in, const gguf_bytes& source) {
  check_signature(in, source);
  const std::uint64_t tensor_count = in.count("tensors", max_tensors);
  const std::uint64_t key_count = in.count("keys", max_keys);
  gguf_header header{.keys = metadata(source.name, read_keys(in, key_count))};
  while (header.tensors.size() < tensor_count) header.tensors.push_back(read_tensor(in, source));
  place_tensors(header, in, source);
  return header;
}

}  // namespace

void refuse_lfs_pointer(const file& source) { refuse_pointer_file(bytes_in(source)); }

gguf_header read_gguf_header(const file& source) {
  const gguf_bytes bytes = bytes_in(source);
  header_reader in(bytes);
  return parse_header(in, bytes);
}

std::string header_only_copy(const gguf_bytes& source) {
  header_reader in(source);
  parse_header(in, source);
  return text_at(source, 0, in.position()).append(header_only_mark);
}

}  // namespace strata::detail
