#include "strata/gguf/writer.hpp"

#include <algorithm>
#include <array>
#include <type_traits>

#include "layout.hpp"
#include "strata/core/fail.hpp"

namespace strata::detail {
namespace {

template <class T>
  requires std::is_arithmetic_v<T> || std::is_enum_v<T>
void put(std::string& out, T value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void put(std::string& out, std::string_view text) {
  put<std::uint64_t>(out, text.size());
  out += text;
}

template <class T>
void put(std::string& out, std::span<const T> values) {
  put<std::uint64_t>(out, values.size());
  for (const T& value : values) put(out, value);
}

}  // namespace

template <class... Parts>
void gguf_outline::add_key(std::string_view key, const Parts&... parts) {
  put(keys_, key);
  (put(keys_, parts), ...);
  ++key_count_;
}

void gguf_outline::add_flag(std::string_view key, bool value) { add_key(key, gguf_type::flag, value); }

void gguf_outline::add_count(std::string_view key, std::uint32_t value) {
  add_key(key, gguf_type::u32, value);
}

void gguf_outline::add_real(std::string_view key, float value) { add_key(key, gguf_type::f32, value); }

void gguf_outline::add_text(std::string_view key, std::string_view value) {
  add_key(key, gguf_type::text, value);
}

void gguf_outline::add_integers(std::string_view key, std::span<const std::int32_t> values) {
  add_key(key, gguf_type::array, gguf_type::i32, values);
}

void gguf_outline::add_reals(std::string_view key, std::span<const float> values) {
  add_key(key, gguf_type::array, gguf_type::f32, values);
}

void gguf_outline::add_texts(std::string_view key, std::span<const std::string> values) {
  add_key(key, gguf_type::array, gguf_type::text, values);
}

void gguf_outline::add_tensor(std::string_view name, weight_format format,
                              std::span<const std::int64_t> shape) {
  put(tensors_, name);
  put(tensors_, static_cast<std::uint32_t>(shape.size()));
  std::uint64_t weights = 1;
  for (const std::int64_t extent : shape) {
    put(tensors_, extent);
    weights *= static_cast<std::uint64_t>(extent);
  }
  put(tensors_, format);
  put(tensors_, data_size_);
  tensor_sizes_.push_back(bytes_of(format, weights));
  data_size_ += round_up(tensor_sizes_.back(), gguf_default_alignment);
}

std::string gguf_outline::header() const {
  std::string out(gguf_magic);
  put(out, gguf_version);
  put<std::uint64_t>(out, tensor_sizes_.size());
  put(out, key_count_);
  out.append(keys_).append(tensors_);
  out.resize(round_up<std::uint64_t>(out.size(), gguf_default_alignment));
  return out;
}

gguf_writer::gguf_writer(const std::filesystem::path& path, const gguf_outline& outline)
    : out_(path, staged_file::mode::fresh),
      bytes_left_(outline.tensor_sizes().begin(), outline.tensor_sizes().end()) {
  const std::string header = outline.header();
  require_free_space(std::filesystem::absolute(path).parent_path(), header.size() + outline.data_size(),
                     "free some space there, or choose a smaller format");
  out_.append(std::as_bytes(std::span(header)));
}

void gguf_writer::write(std::span<const std::byte> bytes) {
  static constexpr std::array<std::byte, gguf_default_alignment> padding{};
  while (!bytes.empty()) {
    if (current_ == bytes_left_.size())
      fail("a GGUF was given more bytes than its tensors hold; check its outline");
    const std::size_t size = std::min<std::uint64_t>(bytes.size(), bytes_left_[current_]);
    out_.append(bytes.first(size));
    bytes = bytes.subspan(size);
    bytes_left_[current_] -= size;
    if (bytes_left_[current_] > 0) continue;
    out_.append(std::span(padding).first(round_up(out_.size(), gguf_default_alignment) - out_.size()));
    ++current_;
  }
}

void gguf_writer::finish() {
  if (current_ != bytes_left_.size())
    fail("a GGUF was given fewer bytes than its tensors hold; check its outline");
  out_.commit();
}

}  // namespace strata::detail
