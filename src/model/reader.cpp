#include "reader.hpp"

#include <algorithm>
#include <cmath>

#include "strata/core/fail.hpp"
#include "strata/quant/decode.hpp"

namespace strata::detail {

model_reader::model_reader(const model_file& source, model_description& description)
    : file_(source), model_(description) {}

model_reader model_reader::in_layer(int index) const {
  model_reader result = *this;
  result.prefix_ = fmt::format("blk.{}.", index);
  return result;
}

void model_reader::set_layout(model_layout layout) const {
  std::set<std::string_view> parts;
  for (const tensor_mapping& mapping : layout.tensors)
    for (const std::string& part_name : mapping.parts)
      if (!parts.insert(part_name).second)
        fail<usage_error>("the layout of {} lists {} twice; map it to one tensor", model_.architecture,
                          part_name);
  shared_->layout = std::move(layout);
}

void model_reader::locate_stacked_parts() const {
  for (const auto& [place, stack] : shared_->stacks) {
    int next_row = 0;
    for (const std::string& part_name : place.second->parts) {
      const auto found = stack.parts.find(part_name);
      if (found == stack.parts.end())
        fail<usage_error>(
            "the layout of {} puts {} in {}, but the layer has no such matrix; correct its parts",
            model_.architecture, part_name, stack.tensor->name);
      weight_source& weight = model_.weights[found->second.index];
      weight.rows.first = next_row;
      next_row += weight.shape.rows;
    }
    require(next_row == stack.tensor->shape[1],
            fmt::format("tensor {} has {} rows, but the matrices mapped to it have {}", stack.tensor->name,
                        stack.tensor->shape[1], next_row));
  }
}

void model_reader::require(bool holds, std::string_view what) const {
  if (!holds)
    fail("{}: {}; the file is damaged or of an unsupported variant, so fetch it again or use another",
         file_.keys().origin(), what);
}

std::string model_reader::key_name(std::string_view key) const {
  return fmt::format("{}.{}", model_.architecture, key);
}

std::string model_reader::use_key(std::string_view key) const {
  return *shared_->used.keys.insert(key_name(key)).first;
}

bool model_reader::has_key(std::string_view key) const { return file_.keys().contains(key_name(key)); }

bool model_reader::has_list(std::string_view key) const {
  return has_key(key) &&
         std::holds_alternative<std::vector<std::int64_t>>(file_.keys().all().at(key_name(key)));
}

bool model_reader::flag(std::string_view key, bool fallback) const {
  return file_.keys().flag(use_key(key), fallback);
}

int model_reader::count(std::string_view key, int least, int most) const {
  const std::int64_t value = file_.keys().integer(use_key(key));
  require(value >= least && value <= most,
          fmt::format("{} is {}, outside {} to {}", key_name(key), value, least, most));
  return static_cast<int>(value);
}

int model_reader::count(std::string_view key, int least, int most, int fallback) const {
  return has_key(key) ? count(key, least, most) : fallback;
}

float model_reader::real(std::string_view key) const {
  const auto value = static_cast<float>(file_.keys().real(use_key(key)));
  require(std::isfinite(value) && value > 0, fmt::format("{} is {}, not positive", key_name(key), value));
  return value;
}

float model_reader::real(std::string_view key, float fallback) const {
  return has_key(key) ? real(key) : fallback;
}

std::string_view model_reader::text(std::string_view key) const {
  return file_.keys().text(use_key(key), "");
}

std::span<const std::int64_t> model_reader::integers(std::string_view key, std::size_t length) const {
  const auto values = file_.keys().integers(use_key(key));
  require(values.size() >= length,
          fmt::format("{} has {} values, not {}", key_name(key), values.size(), length));
  return values;
}

std::span<const double> model_reader::reals(std::string_view key, std::size_t length) const {
  const auto values = file_.keys().reals(use_key(key));
  require(values.size() >= length, fmt::format("{} is not a list of {} numbers", key_name(key), length));
  return values;
}

const tensor_mapping* model_reader::mapping_of(std::string_view name) const {
  for (const tensor_mapping& mapping : layout().tensors)
    if (std::ranges::count(mapping.parts, name) > 0) return &mapping;
  return nullptr;
}

bool model_reader::is_stacked(std::string_view name) const {
  const tensor_mapping* mapping = mapping_of(name);
  return mapping != nullptr && mapping->parts.size() > 1;
}

std::string model_reader::tensor_name(std::string_view name) const {
  if (const tensor_mapping* mapping = mapping_of(name)) name = mapping->name;
  const bool bare =
      name == "ssm_a" || name == "ssm_dt" || name.ends_with(".bias") || name.ends_with(".scale");
  return fmt::format("{}{}{}", prefix_, name, bare ? "" : ".weight");
}

bool model_reader::has(std::string_view name) const { return file_.find(tensor_name(name)) != nullptr; }

const tensor_info& model_reader::find(std::string_view name) const {
  require(has(name), fmt::format("tensor {} is missing", tensor_name(name)));
  shared_->used.tensors.insert(tensor_name(name));
  return *file_.find(tensor_name(name));
}

const tensor_info& model_reader::find(std::string_view name, std::int64_t columns, std::int64_t rows,
                                      int planes) const {
  if (is_stacked(name))
    fail<usage_error>(
        "the layout of {} stacks {}, which is not a plain matrix; map it to a tensor of its own",
        model_.architecture, name);
  const tensor_info& tensor = find(name);
  require_shape(tensor, columns, rows, planes);
  return tensor;
}

void model_reader::require_shape(const tensor_info& tensor, std::int64_t columns, std::int64_t rows,
                                 int planes) const {
  const auto& shape = tensor.shape;
  require(shape == std::array<std::int64_t, 4>{columns, rows, planes, 1},
          fmt::format("tensor {} is {} x {} x {}, but the metadata make it {} x {} x {}", tensor.name,
                      shape[0], shape[1], shape[2] * shape[3], columns, rows, planes));
}

weight_id model_reader::add(const tensor_info& tensor, int rows, row_slice choice, bool as_floats) const {
  const auto columns = static_cast<int>(tensor.shape[0]);
  if (!as_floats) {
    require(columns % 8 == 0, fmt::format("the row length of {} is not a multiple of 8", tensor.name));
    model_.shape.widest_input = std::max(model_.shape.widest_input, columns);
  }
  model_.weights.push_back({&file_, &tensor, {nullptr, tensor.format, rows, columns}, choice, as_floats});
  return {static_cast<int>(model_.weights.size()) - 1};
}

weight_id model_reader::matrix(std::string_view name, int columns, int rows) const {
  if (!is_stacked(name)) return part(name, columns, rows, rows, {0, rows, rows});
  const tensor_info& tensor = find(name);
  require_shape(tensor, columns, tensor.shape[1], 1);
  stacked_tensor& stack = shared_->stacks[{prefix_, mapping_of(name)}];
  stack.tensor = &tensor;
  return stack.parts[std::string(name)] = add(tensor, rows, {0, rows, rows}, false);
}

weight_id model_reader::part(std::string_view name, int columns, int all_rows, int rows,
                             row_slice choice) const {
  const weight_id added = add(find(name, columns, all_rows), rows, choice, false);
  // A hyper-connection's matrices and the embedding table do not go through `project_op`, so the file is
  // refused if it scales one of those.
  const bool is_projected = name == "output" || name == "nextn.eh_proj" || name.starts_with("attn_") ||
                            name.starts_with("ssm_") || (name.starts_with("ffn_") && name != "ffn_gate_inp");
  if (const std::string scale = fmt::format("{}.scale", name); is_projected && has(scale))
    model_.weights[added.index].shape.scale = read_floats(scale, 1).front();
  return added;
}

std::pair<weight_id, weight_id> model_reader::pair(std::string_view first, std::string_view second,
                                                   std::string_view joined, int columns, int first_rows,
                                                   int second_rows) const {
  if (!has(joined)) return {matrix(first, columns, first_rows), matrix(second, columns, second_rows)};
  const int all = first_rows + second_rows;
  return {part(joined, columns, all, first_rows, {0, first_rows, all}),
          part(joined, columns, all, second_rows, {first_rows, second_rows, all})};
}

weight_id model_reader::floats(std::string_view name, int columns, int rows) const {
  return add(find(name, columns, rows), rows, {0, rows, rows}, true);
}

weight_id model_reader::planes(std::string_view name, int columns, int rows, int count,
                               bool as_floats) const {
  const int all = rows * count;
  return add(find(name, columns, rows, count), all, {0, all, all}, as_floats);
}

std::vector<float> model_reader::read_floats(std::string_view name, int count) const {
  const tensor_info& tensor = find(name, count, 1);
  std::vector<float> values(count, 1);
  if (file_.is_header_only()) return values;
  std::vector<std::byte> bytes(tensor.bytes);
  file_.read(tensor, 0, bytes);
  decode_row(tensor.format, bytes.data(), count, values.data());
  return values;
}

lookup_table model_reader::table(std::string_view name, int columns) const {
  return {&file_, &find(name, columns, find(name).shape[1])};
}

int model_reader::stored_experts() const {
  return count("expert_count", 1, max_experts, model_.shape.experts.count);
}

int model_reader::experts() const {
  expert_shape shape = model_.shape.experts;
  const int stored = stored_experts();
  require(shape.inner % 8 == 0, "an expert's width is not a multiple of 8");
  const bool joined = has("ffn_gate_up_exps");
  const int gate_rows = joined ? 2 * shape.inner : shape.inner;
  const tensor_info& gate =
      find(joined ? "ffn_gate_up_exps" : "ffn_gate_exps", shape.width, gate_rows, stored);
  const tensor_info& up = joined ? gate : find("ffn_up_exps", shape.width, shape.inner, stored);
  const tensor_info& down = find("ffn_down_exps", shape.inner, shape.width, stored);
  shape.gate = gate.format;
  shape.up = up.format;
  shape.down = down.format;

  const auto locate = [&](const tensor_info& tensor, bool second_half, std::size_t packed_offset) {
    const std::size_t bytes = bytes_of(tensor.format, shape.weights());
    return expert_part{&file_.shard(tensor.shard), tensor.offset + (second_half ? bytes : 0),
                       tensor.bytes / stored, bytes, packed_offset};
  };
  model_.experts.push_back({shape,
                            {locate(gate, false, 0), locate(up, joined, shape.up_offset()),
                             locate(down, false, shape.down_offset())}});
  return static_cast<int>(model_.experts.size()) - 1;
}

}  // namespace strata::detail
