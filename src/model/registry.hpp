#pragma once

// The table of architectures, built-in and registered, by their `general.architecture`.

#include "parts.hpp"
#include "strata/model/architecture.hpp"

namespace strata::detail {

/// An entry of the registry. The hooks after `layout` are for built-in architectures with parts that a
/// `model_layout` cannot express: hyper-connections, sparse attention, an n-gram embedding or an MTP layer.
struct architecture {
  std::string name;
  std::function<model_layout(const model_keys&)> layout;
  /// If set, completes the model's shape after the layout has been applied.
  void (*read_extra_shape)(const model_reader& file) = nullptr;
  layer (*read_layer)(const model_reader& file, int index) = read_standard_layer;
  input_norm (*read_head_norm)(const model_reader& file) = read_output_norm;
  /// Null if the architecture has no MTP draft layer that Strata can run.
  draft_layer (*read_drafter)(const model_reader& file, int index) = nullptr;
};

/// Returns the entry for the file's architecture, which stays valid for the life of the process. Throws
/// `error`, listing the known architectures, if there is none.
const architecture& architecture_of(const model_file& source);

}  // namespace strata::detail
