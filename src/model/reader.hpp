#pragma once

#include <map>
#include <memory>
#include <set>
#include <string_view>

#include "strata/model/architecture.hpp"
#include "strata/model/description.hpp"

namespace strata::detail {

/// The full names of the keys and tensors that a description was made from.
struct used_names {
  std::set<std::string, std::less<>> keys, tensors;
};

/// Reads one GGUF's keys and tensor shapes, checks them, and records the weights in a `model_description`.
/// Keys are named without the architecture's prefix, and tensors without `blk.N.` and `.weight`. Every failed
/// check throws an `error` that names the file.
class model_reader {
 public:
  model_reader(const model_file& source, model_description& description);

  model_description& model() const { return model_; }
  const model_file& source() const { return file_; }
  /// The keys and tensors read so far, also through `in_layer`. `has` and `has_key` do not count as reading.
  const used_names& used() const { return shared_->used; }
  /// Returns a reader that prefixes tensor names with `blk.INDEX.`, and shares all else with this one.
  model_reader in_layer(int index) const;

  /// Keeps the architecture's layout, and from now on looks for each part of its `tensors` in the tensor that
  /// the part's entry names.
  void set_layout(model_layout layout) const;
  const model_layout& layout() const { return shared_->layout; }
  /// Sets the first row of each matrix that came from a stacked tensor, and checks that the matrices fill the
  /// tensor. Call it after the last `matrix`: a part's position depends on the sizes of the parts before it.
  void locate_stacked_parts() const;

  bool has_key(std::string_view key) const;
  /// Whether the key holds an array of integers.
  bool has_list(std::string_view key) const;
  /// Marks a key as obeyed, so that `refuse_unused` accepts it, and returns its full name. The getters call
  /// it.
  std::string use_key(std::string_view key) const;
  bool flag(std::string_view key, bool fallback) const;
  /// Reads an integer, which must lie in [least, most].
  int count(std::string_view key, int least, int most) const;
  int count(std::string_view key, int least, int most, int fallback) const;
  /// Reads a number, which must be finite and positive.
  float real(std::string_view key) const;
  float real(std::string_view key, float fallback) const;
  std::string_view text(std::string_view key) const;
  /// Reads an array, which must have at least `length` elements.
  std::span<const std::int64_t> integers(std::string_view key, std::size_t length) const;
  std::span<const double> reals(std::string_view key, std::size_t length) const;
  /// Unless `holds`, throws an error that names the file and gives `what` as the cause.
  void require(bool holds, std::string_view what) const;

  bool has(std::string_view name) const;
  weight_id matrix(std::string_view name, int columns, int rows) const;
  /// Adds a matrix of `rows` rows, which `choice` selects from a fused tensor of `all_rows` rows.
  weight_id part(std::string_view name, int columns, int all_rows, int rows, row_slice choice) const;
  /// Adds two matrices that have the same input. Some converters stack them in the one tensor `joined`.
  std::pair<weight_id, weight_id> pair(std::string_view first, std::string_view second,
                                       std::string_view joined, int columns, int first_rows,
                                       int second_rows) const;
  /// Adds a small tensor, such as a norm's weights, that is dequantised to float32 when it is loaded.
  weight_id floats(std::string_view name, int columns, int rows = 1) const;
  /// Adds a tensor of `count` matrices as one matrix, with all their rows in order.
  weight_id planes(std::string_view name, int columns, int rows, int count, bool as_floats) const;
  /// Reads a vector's values from the file now. It does not become one of the model's weights. A file that is
  /// only a header gives ones.
  std::vector<float> read_floats(std::string_view name, int count) const;
  /// Finds an embedding table, which may have any number of rows.
  lookup_table table(std::string_view name, int columns) const;
  /// Adds this layer's routed experts to the catalogue, and returns the layer's index among the MoE layers.
  /// If the file has more experts than the model's shape, only the first are added.
  int experts() const;
  /// The number of experts in each of this file's MoE layers. A draft layer's file may differ from the model.
  int stored_experts() const;

 private:
  /// One layer's tensor that holds several matrices, and the weights that have been read from it so far.
  struct stacked_tensor {
    const tensor_info* tensor = nullptr;
    std::map<std::string, weight_id, std::less<>> parts;
  };

  struct shared_state {
    used_names used;
    model_layout layout;
    /// By layer prefix and entry of `layout.tensors`.
    std::map<std::pair<std::string, const tensor_mapping*>, stacked_tensor> stacks;
  };

  std::string key_name(std::string_view key) const;
  /// The entry that lists `name` among its parts, or null.
  const tensor_mapping* mapping_of(std::string_view name) const;
  bool is_stacked(std::string_view name) const;
  std::string tensor_name(std::string_view name) const;
  const tensor_info& find(std::string_view name) const;
  const tensor_info& find(std::string_view name, std::int64_t columns, std::int64_t rows,
                          int planes = 1) const;
  void require_shape(const tensor_info& tensor, std::int64_t columns, std::int64_t rows, int planes) const;
  weight_id add(const tensor_info& tensor, int rows, row_slice choice, bool as_floats) const;

  const model_file& file_;
  model_description& model_;
  std::string prefix_;
  std::shared_ptr<shared_state> shared_ = std::make_shared<shared_state>();
};

}  // namespace strata::detail
