// The checks on which existing files may be overwritten, which are the same on every OS.

#include "strata/core/fail.hpp"
#include "strata/core/strings.hpp"
#include "strata/os/file.hpp"
#include "strata/os/staged_file.hpp"

namespace strata::detail {

std::filesystem::path staged_file::file_behind(const std::filesystem::path& target) {
  std::error_code absent;
  const std::filesystem::file_status found = std::filesystem::status(target, absent);
  if (!std::filesystem::exists(found)) return target;
  if (!std::filesystem::is_regular_file(found))
    fail("cannot write {}: it is not a plain file; name a file to write", target.string());
  return std::filesystem::is_symlink(target, absent) ? std::filesystem::canonical(target) : target;
}

std::filesystem::path replaceable(const std::filesystem::path& path, std::string_view opening,
                                  std::string_view kind) {
  if (std::error_code absent; !std::filesystem::is_regular_file(path, absent)) return path;
  const file there(path);
  std::string start(std::min<std::uint64_t>(opening.size() + 3, there.size()), '\0');
  there.read_at(0, std::as_writable_bytes(std::span(start)));
  if (!opening.starts_with(without_byte_order_mark(start).substr(0, opening.size())))
    fail("{} is there already, and is not {}; move or delete it first", path.string(), kind);
  return path;
}

}  // namespace strata::detail
