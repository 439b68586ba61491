#pragma once

#include <map>

#include "strata/gguf/model_file.hpp"
#include "strata/gguf/writer.hpp"
#include "support/files.hpp"

namespace strata::test {

/// A GGUF from tests/data/models in memory, for a test to change and save. Integers are saved in 32 bits.
struct edited_gguf {
  struct tensor {
    detail::weight_format format = detail::weight_format::f32;
    std::array<std::int64_t, 4> shape{1, 1, 1, 1};
    std::string bytes = std::string(sizeof(float), '\0');
  };

  explicit edited_gguf(const std::string& name) { add(name); }

  /// Adds another file's keys and tensors, which replace any of the same name.
  void add(const std::string& name) {
    const auto source = detail::model_file::open(data_path("models/" + name));
    for (const auto& [key, value] : source.keys().all()) keys[key] = value;
    for (const detail::tensor_info& each : source.tensors()) {
      std::string bytes(each.bytes, '\0');
      source.read(each, 0, std::as_writable_bytes(std::span(bytes)));
      tensors[each.name] = {each.format, each.shape, std::move(bytes)};
    }
  }

  std::filesystem::path save(const std::filesystem::path& path) const {
    detail::gguf_outline outline;
    for (const auto& [key, value] : keys) {
      if (const auto* flag = std::get_if<bool>(&value)) outline.add_flag(key, *flag);
      if (const auto* count = std::get_if<std::int64_t>(&value)) outline.add_count(key, *count);
      if (const auto* real = std::get_if<double>(&value)) outline.add_real(key, static_cast<float>(*real));
      if (const auto* text = std::get_if<std::string>(&value)) outline.add_text(key, *text);
      if (const auto* texts = std::get_if<std::vector<std::string>>(&value)) outline.add_texts(key, *texts);
      if (const auto* list = std::get_if<std::vector<std::int64_t>>(&value))
        outline.add_integers(key, std::vector<std::int32_t>(list->begin(), list->end()));
      if (const auto* reals = std::get_if<std::vector<double>>(&value))
        outline.add_reals(key, std::vector<float>(reals->begin(), reals->end()));
    }
    for (const auto& [name, each] : tensors) outline.add_tensor(name, each.format, each.shape);
    std::filesystem::create_directories(path.parent_path());
    detail::gguf_writer out(path, outline);
    for (const auto& [name, each] : tensors) out.write(std::as_bytes(std::span(each.bytes)));
    out.finish();
    return path;
  }

  detail::metadata::entries keys;
  std::map<std::string, tensor> tensors;
};

}  // namespace strata::test
