#pragma once

// The constants of the GGUF format, which the reader and the writer share.

#include <bit>
#include <cstdint>
#include <string_view>

namespace strata::detail {

static_assert(std::endian::native == std::endian::little, "files are read and written in memory order");

inline constexpr std::string_view gguf_magic = "GGUF";
inline constexpr std::uint32_t gguf_version = 3;
inline constexpr std::uint64_t gguf_default_alignment = 32;

enum class gguf_type : std::uint32_t { u8, i8, u16, i16, u32, i32, f32, flag, text, array, u64, i64, f64 };

}  // namespace strata::detail
