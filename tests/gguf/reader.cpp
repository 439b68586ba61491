#include <algorithm>
#include <random>

#include "gguf/checks.hpp"
#include "strata/gguf/model_file.hpp"
#include "strata/gguf/writer.hpp"

using namespace strata::detail;
using namespace strata::test;
namespace fs = std::filesystem;

namespace {

/// Bytes laid out by hand from the GGUF specification, so that they can break its rules.
struct raw_gguf {
  std::string bytes = "GGUF";

  raw_gguf(std::uint64_t tensors, std::uint64_t keys, std::uint32_t version = 3) {
    u32(version).u64(tensors).u64(keys);
  }

  template <class T>
  raw_gguf& put(T value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    return *this;
  }
  raw_gguf& u32(std::uint32_t value) { return put(value); }
  raw_gguf& u64(std::uint64_t value) { return put(value); }
  raw_gguf& text(std::string_view value) {
    u64(value.size()).bytes += value;
    return *this;
  }
  raw_gguf& tensor(std::string_view name, std::initializer_list<std::uint64_t> shape, std::uint32_t type,
                   std::uint64_t offset) {
    text(name).u32(shape.size());
    for (const std::uint64_t extent : shape) u64(extent);
    return u32(type).u64(offset);
  }
  raw_gguf& split(std::uint16_t number, std::uint16_t count, std::uint32_t tensors) {
    text("split.no").u32(2).put(number).text("split.count").u32(2).put(count);
    return text("split.tensors.count").u32(5).u32(tensors);
  }
  raw_gguf& data(std::size_t size) {
    bytes.resize((bytes.size() + 31) / 32 * 32);
    bytes.append(size, 'x');
    return *this;
  }
};

void check_bad_file(std::string_view bytes, std::string_view cause) {
  const scratch_folder folder;
  write_file(folder / "bad.gguf", bytes);
  check_refusal([&] { model_file::open(folder / "bad.gguf"); }, {"bad.gguf", cause});
}

}  // namespace

TEST_CASE("every kind of value is read, from a file with no tensors and no padding") {
  raw_gguf raw(0, 10);
  raw.text("u8").u32(0).put<std::uint8_t>(200).text("i16").u32(3).put<std::int16_t>(-2);
  raw.text("f32").u32(6).put(0.5F).text("f64").u32(12).put(0.1).text("yes").u32(7).put(true);
  raw.text("name").u32(8).text("Zoë").text("wide").u32(9).u32(10).u64(1).u64(1ULL << 60);
  raw.text("flags").u32(9).u32(7).u64(2).put(false).put(true);
  raw.text("means").u32(9).u32(6).u64(2).put(0.5F).put(-2.0F);
  raw.text("words").u32(9).u32(8).u64(2).text("").text(std::string(300'000, 'w'));
  const scratch_folder folder;
  write_file(folder / "keys.gguf", raw.bytes);

  const metadata keys = model_file::open(folder / "keys.gguf").keys();
  CHECK(keys.integer("u8") == 200);
  CHECK(keys.integer("i16", 7) == -2);
  CHECK(keys.integer("absent", 7) == 7);
  CHECK(keys.real("f32") == 0.5);
  CHECK(keys.real("f64") == 0.1);
  CHECK(keys.real("u8") == 200);
  CHECK(keys.flag("yes", false));
  CHECK(std::string(keys.text("name")) == "Zoë");
  CHECK(keys.integers("wide")[0] == 1LL << 60);
  CHECK(std::ranges::equal(keys.integers("flags"), std::array{0, 1}));
  CHECK(std::ranges::equal(keys.reals("means"), std::array{0.5, -2.0}));
  CHECK(keys.texts("words")[1] == std::string(300'000, 'w'));
  check_refusal([&] { keys.integer("absent"); }, {"keys.gguf", "absent"});
  check_refusal([&] { keys.integer("name", 0); }, {"keys.gguf", "name", "an integer"});
}

TEST_CASE("a damaged or foreign file is refused in one line") {
  check_bad_file("", "empty");
  check_bad_file("<html>Not found</html>", "not a GGUF");
  check_bad_file("version https://git-lfs.github.com/spec/v1\noid sha256:1\nsize 5\n", "git lfs pull");
  check_bad_file(raw_gguf(0, 0, 1).bytes, "version 1");
  check_bad_file(raw_gguf(0, 0, 3 << 24).bytes, "big-endian");
  check_bad_file(raw_gguf(1ULL << 62, 0).bytes, "tensors");
  check_bad_file(raw_gguf(0, 1ULL << 62).bytes, "keys");
  check_bad_file(raw_gguf(0, 1).u64(UINT64_MAX).bytes, "limit");
  check_bad_file(raw_gguf(0, 1).text("k").u32(9).u32(10).u64(1ULL << 61).bytes, "limit");
  check_bad_file(raw_gguf(0, 1).text("k").u32(9).u32(8).u64(1'000'000).bytes, "truncated");
  check_bad_file(raw_gguf(0, 1).text("k").u32(9).u32(9).u64(1).u32(9).bytes, "nested");
  check_bad_file(raw_gguf(0, 1).text("two\nlines").u32(13).bytes, "unknown type 13");
  check_bad_file(raw_gguf(0, 2).text("k").u32(4).u32(1).text("k").u32(4).u32(2).bytes, "twice");
  check_bad_file(raw_gguf(0, 1).text("general.alignment").u32(4).u32(0).bytes, "alignment");

  check_bad_file(raw_gguf(1, 0).tensor("t", {256}, 34, 0).data(64).bytes, "type 34");
  check_bad_file(raw_gguf(1, 0).tensor("t", {1, 1, 1, 1, 1}, 0, 0).data(4).bytes, "5 dimensions");
  check_bad_file(raw_gguf(1, 0).tensor("t", {1ULL << 32, 1ULL << 32}, 0, 0).data(4).bytes, "shape");
  check_bad_file(raw_gguf(1, 0).tensor("t", {16, 2}, 8, 0).data(34).bytes, "whole Q8_0 blocks");
  check_bad_file(raw_gguf(1, 0).tensor("t", {8}, 0, 4).data(64).bytes, "offset");
  check_bad_file(raw_gguf(1, 0).tensor("t", {8}, 0, UINT64_MAX - 31).data(64).bytes, "offset");
  check_bad_file(raw_gguf(1, 0).tensor("t", {8}, 0, 0).data(31).bytes, "truncated");
  check_bad_file(raw_gguf(2, 0).tensor("a", {9}, 0, 0).tensor("b", {8}, 0, 32).data(64).bytes, "overlaps");
  check_bad_file(raw_gguf(2, 0).tensor("a", {8}, 0, 0).tensor("a", {8}, 0, 32).data(64).bytes, "repeats");
}

TEST_CASE("shards open as one model, or name the one at fault") {
  const scratch_folder folder;
  const auto shard = [&](char number) {
    return folder / (std::string("m-0000") + number + "-of-00003.gguf");
  };
  const auto open = [&] { return model_file::open(folder.path()); };
  write_file(shard('1'), raw_gguf(0, 4).split(0, 3, 2).text("first").u32(4).u32(1).bytes);
  write_file(shard('2'), raw_gguf(1, 3).split(1, 3, 2).tensor("b", {4, 2}, 0, 0).data(32).bytes);
  write_file(shard('3'), raw_gguf(1, 3).split(2, 3, 2).tensor("a", {32}, 8, 0).data(34).bytes);
  for (const char* other : {"mtp-m.gguf", "mmproj-F16.gguf", "._m.gguf", "README.md"})
    write_file(folder / other, "");

  SUBCASE("from any shard or the folder") {
    for (const fs::path& path : {shard('1'), shard('3'), folder.path()}) {
      const model_file model = model_file::open(path);
      CHECK(model.shard_count() == 3);
      CHECK(model.keys().contains("first"));
      CHECK(model.find("c") == nullptr);
      CHECK(model.find("b")->shape == std::array<std::int64_t, 4>{4, 2, 1, 1});
      const tensor_info& a = *model.find("a");
      CHECK(a.shard == 2);
      CHECK(a.offset == fs::file_size(shard('3')) - 34);
      std::string end(2, ' ');
      model.read(a, 32, std::as_writable_bytes(std::span(end)));
      CHECK(end == "xx");
      check_refusal([&] { model.read(a, 33, std::as_writable_bytes(std::span(end))); }, {"\"a\""});
    }
  }
  SUBCASE("missing") {
    fs::remove(shard('1'));
    check_refusal(open, {"m-00001-of-00003.gguf is missing"});
  }
  SUBCASE("swapped") {
    write_file(shard('3'), read_file(shard('2')));
    check_refusal(open, {"m-00003-of-00003.gguf is not shard 3"});
  }
  SUBCASE("of another model") {
    write_file(shard('3'), raw_gguf(0, 3).split(2, 3, 9).bytes);
    check_refusal(open, {"m-00003-of-00003.gguf", "different models"});
  }
  SUBCASE("with another model's keys") {
    const auto write_with = [&](std::uint32_t value) {
      write_file(shard('3'), raw_gguf(1, 4)
                                 .split(2, 3, 2)
                                 .text("first")
                                 .u32(4)
                                 .u32(value)
                                 .tensor("a", {32}, 8, 0)
                                 .data(34)
                                 .bytes);
    };
    write_with(1);
    CHECK(open().shard_count() == 3);
    write_with(2);
    check_refusal(open, {"m-00003-of-00003.gguf", "first", "different models"});
  }
  SUBCASE("with keys that the first lacks") {
    const auto write_with = [&](int number, const char* key, std::uint32_t value) {
      raw_gguf raw(1, 4);
      raw.split(number - 1, 3, 2).text(key).u32(4).u32(value);
      write_file(shard(number == 2 ? '2' : '3'),
                 raw.tensor(number == 2 ? "b" : "a", {32}, 8, 0).data(34).bytes);
    };
    write_with(2, "general.version", 1);
    write_with(3, "general.version", 1);
    CHECK(open().shard_count() == 3);
    write_with(3, "general.version", 2);
    check_refusal(open, {"m-00003-of-00003.gguf", "general.version", "different models"});
    write_with(3, "prism.hadamard.version", 1);
    check_refusal(open, {"m-00003-of-00003.gguf", "prism.hadamard.version", "different models"});
  }
  SUBCASE("short of a tensor") {
    write_file(shard('3'), raw_gguf(0, 3).split(2, 3, 2).bytes);
    check_refusal(open, {"instead of 2"});
  }
  SUBCASE("renamed") {
    fs::rename(shard('1'), folder / "model.gguf");
    check_refusal([&] { model_file::open(folder / "model.gguf"); }, {"model.gguf", "-00001-of-00003.gguf"});
    check_refusal(open, {"2 models"});
  }
}

TEST_CASE("llama.cpp's shards hold the tensors that their header counts") {
  const model_file model = model_file::open(data_path("models/qwen4exp-mixed-00002-of-00003.gguf"));
  CHECK(std::ssize(model.tensors()) == model.keys().integer("split.tensors.count"));
  CHECK(std::string(model.keys().text("general.architecture")) == "qwen4exp");
}

TEST_CASE("the writer's output matches the specification, however the data is split between calls") {
  gguf_outline outline;
  outline.add_count("n", 7);
  outline.add_tensor("a", weight_format::f32, std::array<std::int64_t, 1>{3});
  outline.add_tensor("b", weight_format::f16, std::array<std::int64_t, 2>{8, 2});
  const std::string data(44, 'x');
  const scratch_folder folder;
  gguf_writer writer(folder / "out.gguf", outline);
  writer.write(std::as_bytes(std::span(data).first(5)));
  check_refusal([&] { writer.finish(); }, {"fewer bytes"});
  writer.write(std::as_bytes(std::span(data).subspan(5)));
  check_refusal([&] { writer.write(std::as_bytes(std::span(data))); }, {"more bytes"});
  writer.finish();

  raw_gguf expected(2, 1);
  expected.text("n").u32(4).u32(7).tensor("a", {3}, 0, 0).tensor("b", {8, 2}, 1, 32).data(12).data(32);
  CHECK(read_file(folder / "out.gguf") == expected.bytes);
}

TEST_CASE("the writer checks the free space first") {
  gguf_outline outline;
  outline.add_tensor("vast", weight_format::f32, std::array{std::int64_t{1} << 58});
  const scratch_folder folder;
  check_refusal([&] { return gguf_writer(folder / "out.gguf", outline); }, {"free"});
  CHECK(fs::is_empty(folder.path()));
}

TEST_CASE("a mutated GGUF is refused in one line, or keeps its tensors inside the file") {
  const fs::path source = data_path("checkpoints/granitemoe-Q8_0.gguf");
  const std::string original = read_file(source);
  const std::uint64_t header_size = model_file::open(source).tensors().front().offset;
  const scratch_folder folder;
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 1000; ++round) {
    std::string bytes = original;
    for (int i = 0; i <= round % 3; ++i) bytes[random() % header_size] = static_cast<char>(random());
    if (round % 10 == 0) bytes.resize(random() % (2 * header_size));
    fs::remove(folder / "m.gguf");
    write_file(folder / "m.gguf", bytes);
    try {
      const model_file model = model_file::open(folder / "m.gguf");
      for (const tensor_info& tensor : model.tensors()) CHECK(tensor.offset + tensor.bytes <= bytes.size());
    } catch (const strata::error& problem) {
      CHECK(is_one_line(problem.what()));
      ++refused;
    }
  }
  CHECK(refused > 100);
  CHECK(refused < 1000);
}
