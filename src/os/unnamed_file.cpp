#include "strata/os/unnamed_file.hpp"

#include <random>
#include <string_view>

#include "strata/core/fail.hpp"

namespace strata::detail {

bool has_generated_name(const std::filesystem::path& path, std::string_view extension) {
  constexpr std::u8string_view prefix = u8"strata-";
  const std::u8string stem = path.stem().u8string();
  return path.extension() == extension && stem.size() == prefix.size() + 16 && stem.starts_with(prefix) &&
         stem.find_first_not_of(u8"0123456789abcdef", prefix.size()) == std::u8string::npos;
}

std::shared_ptr<const file> write_unnamed_file(const std::filesystem::path& folder,
                                               const std::function<void(staged_file&)>& fill) {
  std::random_device random;
  const std::filesystem::path target = folder / fmt::format("strata-{:08x}{:08x}", random(), random());
  staged_file out(target, staged_file::mode::secret);
  auto reader = std::make_shared<const file>(staged_file::temporary_name(target));
  std::error_code problem;
  std::filesystem::remove(reader->path(), problem);
  if (problem)
    fail("cannot make a temporary file in {}: {}; use a folder on a local disk", folder.string(),
         problem.message());
  fill(out);
  return reader;
}

void remove_unnamed_leftovers(const std::filesystem::path& folder) {
  std::error_code problem, ignored;
  for (std::filesystem::directory_iterator next(folder, problem), end; !problem && next != end;
       next.increment(problem))
    // Skip empty files: another process may have just created one and not yet opened it for reading.
    if (has_generated_name(next->path(), ".incomplete") && !std::filesystem::is_empty(next->path(), ignored))
      std::filesystem::remove(next->path(), ignored);
}

}  // namespace strata::detail
