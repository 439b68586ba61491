#include "strata/os/file.hpp"

#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"

namespace strata::detail {

std::string read_whole_file(const std::filesystem::path& path, std::uint64_t limit) {
  const file source(path);
  if (source.size() > limit)
    fail("{} holds {}, more than the limit of {}; check that it is the right file", path.string(),
         format_bytes(source.size()), format_bytes(limit));
  std::string bytes(source.size(), '\0');
  source.read_at(0, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

}  // namespace strata::detail
