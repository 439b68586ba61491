// inspect: prints a model's shards, metadata and tensor formats.

#include <fmt/core.h>

#include <map>

#include "commands.hpp"
#include "common/console.hpp"
#include "output.hpp"
#include "strata/core/sizes.hpp"
#include "strata/gguf/model_file.hpp"
#include "strata/hub/resolve.hpp"

namespace strata::app {
namespace {

using detail::format_bytes;

/// A long array or string is replaced by its length.
json as_json(const detail::metadata_value& value) {
  return std::visit(
      []<class T>(const T& held) -> json {
        if constexpr (std::is_same_v<T, std::string>) {
          if (held.size() > 200) return {{"length", held.size()}};
        } else if constexpr (!std::is_arithmetic_v<T>) {
          if (held.size() > 64) return {{"length", held.size()}};
        }
        return held;
      },
      value);
}

json describe(const detail::model_file& model, bool list_tensors) {
  json result{{"shards", json::array()}, {"metadata", json::object()}, {"formats", json::object()}};
  for (int shard = 0; shard < model.shard_count(); ++shard)
    result["shards"].push_back(
        {{"path", model.shard(shard).path().string()}, {"bytes", model.shard(shard).size()}});
  for (const auto& [key, value] : model.keys().all()) result["metadata"][key] = as_json(value);

  std::map<std::string_view, std::pair<int, std::uint64_t>> formats;
  for (const detail::tensor_info& tensor : model.tensors()) {
    auto& [count, bytes] = formats[name_of(tensor.format)];
    count += 1;
    bytes += tensor.bytes;
    if (list_tensors)
      result["tensors"].push_back({{"name", tensor.name},
                                   {"format", name_of(tensor.format)},
                                   {"shape", tensor.shape},
                                   {"shard", tensor.shard}});
  }
  for (const auto& [name, totals] : formats)
    result["formats"][std::string(name)] = {{"tensors", totals.first}, {"bytes", totals.second}};
  return result;
}

/// Escapes a value as JSON does, without the quotes, so that a model file cannot send control codes to the
/// terminal.
std::string shown(const json& value) {
  const std::string text = value.dump(-1, ' ', false, json::error_handler_t::replace);
  return value.is_string() ? text.substr(1, text.size() - 2) : text;
}

}  // namespace

void run_inspect(const arguments& args) {
  const json result = describe(detail::model_file::open(detail::resolve_model(args.model, progress_bar())),
                               args.list_tensors);
  if (args.json) return print_json(result);
  std::string text;
  for (const json& shard : result["shards"])
    text += fmt::format("{}  {}\n", shown(shard["path"]), format_bytes(shard["bytes"]));
  text += '\n';
  for (const auto& [key, value] : result["metadata"].items())
    text += fmt::format("{:48} {}\n", shown(key), shown(value));
  text += '\n';
  for (const auto& [name, totals] : result["formats"].items())
    text += fmt::format("{:8} {:>5} tensors {:>10}\n", name, shown(totals["tensors"]),
                        format_bytes(totals["bytes"]));
  for (const json& tensor : result.value("tensors", json::array()))
    text += fmt::format("{:48} {:8} {}\n", shown(tensor["name"]), shown(tensor["format"]),
                        shown(tensor["shape"]));
  print(text);
}

}  // namespace strata::app
