#include "support/files.hpp"

#include <fstream>
#include <iterator>
#include <random>
#include <stdexcept>

namespace strata::test {

namespace fs = std::filesystem;

fs::path data_path(std::string_view name) {
  // Tests copied to another machine are run from the repository's root there.
  return (fs::exists(STRATA_TEST_DATA) ? fs::path(STRATA_TEST_DATA) : fs::absolute("tests/data")) / name;
}

fs::path extra_data_path(std::string_view name) { return fs::path(STRATA_EXTRA_TEST_DATA) / name; }

bool has_extra_data() { return fs::is_directory(STRATA_EXTRA_TEST_DATA); }

std::string read_file(const fs::path& path) {
  std::ifstream in(path, std::ios::binary);
  if (!in) throw std::runtime_error("cannot read " + path.string());
  return {std::istreambuf_iterator<char>(in), {}};
}

void write_file(const fs::path& path, std::string_view bytes) {
  std::ofstream out(path, std::ios::binary);
  out.write(bytes.data(), static_cast<std::streamsize>(bytes.size()));
  if (!out.flush()) throw std::runtime_error("cannot write " + path.string());
}

scratch_folder::scratch_folder() {
  std::random_device random;
  do {
    path_ = fs::temp_directory_path() / ("strata tést " + std::to_string(random()));
  } while (!fs::create_directory(path_));
}

scratch_folder::~scratch_folder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace strata::test
