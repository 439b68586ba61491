#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace strata::test {

/// A path under tests/data.
std::filesystem::path data_path(std::string_view name);

/// A path under STRATA_EXTRA_TEST_DATA. Guard its test with `* doctest::skip(!has_extra_data())`.
std::filesystem::path extra_data_path(std::string_view name);
bool has_extra_data();

std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::string_view bytes);

/// A fresh folder, with a space and an accent in its name, removed with its contents at the end.
class scratch_folder {
 public:
  scratch_folder();
  ~scratch_folder();
  scratch_folder(const scratch_folder&) = delete;
  scratch_folder& operator=(const scratch_folder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace strata::test
