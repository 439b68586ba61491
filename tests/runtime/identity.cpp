#include <doctest/doctest.h>

#include <fstream>

#include "strata/model/identity.hpp"
#include "support/files.hpp"

namespace strata::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t expert_bytes = std::uint64_t{1024} * 1024 * 4;
constexpr std::uint64_t data_offset = 96;

/// Writes a GGUF with one tensor of 20 all-zero experts, which is above the 64 MiB that a digest reads whole.
void write_large_model(const fs::path& path) {
  std::string bytes = "GGUF";
  const auto add = [&](auto... numbers) {
    (bytes.append(reinterpret_cast<const char*>(&numbers), sizeof numbers), ...);
  };
  add(3U, 1ULL, 0ULL, 4ULL);  // The version, tensors, keys, and the length of the tensor's name.
  bytes += "exps";
  add(3U, 1024ULL, 1024ULL, 20ULL, 0U, 0ULL);  // Its dimensions, type and offset.
  test::write_file(path, bytes);
  fs::resize_file(path, data_offset + 20 * expert_bytes);
}

void overwrite(const fs::path& path, std::uint64_t offset, std::size_t count) {
  std::fstream out(path, std::ios::in | std::ios::out | std::ios::binary);
  out.seekp(static_cast<std::streamoff>(offset)) << std::string(count, 'x');
}

model_description model_at(const fs::path& path) {
  return {.files = {std::make_shared<const model_file>(model_file::open(path))}};
}

TEST_CASE(
    "large models with equal samples differ in identity by their file stamps, or by a hash of every byte") {
  const test::scratch_folder folder;
  const fs::path first = folder / "first.gguf", twin = folder / "twin.gguf";
  write_large_model(first);
  write_large_model(twin);
  const auto portable = [](const fs::path& path) { return portable_identity_of(model_at(path), {}); };
  const auto local = [](const fs::path& path) { return identity_of(model_at(path), {}); };
  CHECK(portable(twin) == portable(first));

  const std::string before = local(twin);
  CHECK(local(twin) == before);
  overwrite(twin, data_offset + 5, 1);
  fs::last_write_time(twin, fs::last_write_time(twin) + std::chrono::seconds(5));
  CHECK(local(twin) != before);
  CHECK(digest_of(model_file::open(twin)) == digest_of(model_file::open(first)));  // Only samples were read.

  fs::last_write_time(twin, fs::last_write_time(first));
  CHECK(local(twin) != local(first));
  const std::string one_changed = portable(twin);
  CHECK(one_changed != portable(first));
  overwrite(twin, data_offset + 20 * expert_bytes - 1, 1);
  CHECK(portable(twin) != one_changed);
}

TEST_CASE("a copy of a small model has the same identity, unless the lossy routing differs") {
  const test::scratch_folder folder;
  fs::copy(test::data_path("models/qwen3moe.gguf"), folder / "copy.gguf");
  const model_description model = model_at(test::data_path("models/qwen3moe.gguf"));
  CHECK(identity_of(model_at(folder / "copy.gguf"), {}) == identity_of(model, {}));
  engine_options lossy;
  lossy.routing.emplace();
  CHECK(identity_of(model, lossy) != identity_of(model, {}));
}

}  // namespace
}  // namespace strata::detail
