#include "session_layout.hpp"

#include <xxhash.h>

#include <cstring>

namespace strata::detail {
namespace {

static_assert(sizeof(session_preamble) == 24 && sizeof(std::size_t) == 8);

/// The header's fields, in the file's order. A list is its length as 32 bits, then its items.
template <class Header, class Codec>
void visit_fields(Header& header, std::uint32_t version, Codec& codec) {
  codec.list(header.format.model);
  codec.list(header.format.layout);
  codec.number(header.format.vocabulary);
  codec.number(header.format.page_positions);
  codec.number(header.format.page_bytes);
  codec.number(header.format.state_bytes);
  codec.flag(header.format.any_length);
  codec.list(header.tokens);
  codec.list(header.checkpoints);
  codec.list(header.usage);
  codec.list(header.checksums);
  if (version == 1) return;
  codec.list(header.owner.key);
  codec.list(header.owner.salt);
  codec.list(header.owner.labels);
}

struct encoder {
  std::string bytes;

  template <class Number>
  void number(Number value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  void flag(bool value) { number(std::uint32_t{value}); }
  template <class List>
  void list(const List& items) {
    number(static_cast<std::uint32_t>(items.size()));
    if (!items.empty())
      bytes.append(reinterpret_cast<const char*>(items.data()), std::span(items).size_bytes());
  }
};

struct decoder {
  std::string_view rest;
  bool good = true;

  void take(void* out, std::size_t size) {
    good = good && size <= rest.size();
    if (!good || size == 0) return;
    std::memcpy(out, rest.data(), size);
    rest.remove_prefix(size);
  }
  template <class Number>
  void number(Number& value) {
    take(&value, sizeof value);
  }
  void flag(bool& value) {
    std::uint32_t word = 0;
    number(word);
    value = word != 0;
  }
  template <class List>
  void list(List& items) {
    std::uint32_t count = 0;
    number(count);
    good = good && count <= rest.size() / sizeof(typename List::value_type);
    if (good) items.resize(count);
    take(items.data(), std::span(items).size_bytes());
  }
};

}  // namespace

std::uint64_t checksum_of(std::span<const std::byte> bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

std::string encode(const session_header& header) {
  encoder out;
  visit_fields(header, session_preamble().version, out);
  return std::move(out.bytes);
}

bool decode(std::string_view bytes, std::uint32_t version, session_header& header) {
  decoder in{bytes};
  visit_fields(header, version, in);
  return in.good && in.rest.empty();
}

}  // namespace strata::detail
