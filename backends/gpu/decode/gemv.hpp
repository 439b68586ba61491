#pragma once

// The GEMVs of a decode step, dense or of experts, take two launches. `prepare` quantises the inputs, once
// for all thread blocks, and runs the GEMVs with float weights in the same launch. `multiply` then runs those
// with quantised weights. Each launch takes a list of jobs, which may come from different operations.

#include <vector>

#include "gpu/kernels.hpp"
#include "gpu/moe_work_list.hpp"

namespace strata::detail::gpu::decode {

/// A job that quantises rows of float activations to int8, laid out for weights of `format`.
struct rounding {
  const float* input;
  const float* gate;  ///< If not null, the input is `gate` and `input`, joined as `how` says.
  int rows, columns;
  weight_format format;
  std::byte* out;  ///< Has room for `rounded_bytes(rows, columns)`.
  gating how{};
};

std::size_t rounded_bytes(int rows, int columns);

/// Makes a GEMV use the matrices of the experts in `list`. Each selection has its own output row, and
/// `selections_per_input` consecutive selections share an input row.
struct expert_source {
  const group_list* list = nullptr;
  std::size_t offset = 0;  ///< Byte offset of the matrix within a packed expert.
  int selections_per_input = 1;
};

struct gemv {
  matrix weights;     ///< Its `data` is null if the weights come from `experts`.
  const void* input;  ///< Floats if the weights are floats, and otherwise the output of a `rounding`.
  float* out;
  int out_rows;
  expert_source experts{};
  fused_add residual_add{};  ///< Only for a dense, quantised matrix.
};

/// The most jobs of each kind in a launch: a projection's, and two for experts.
inline constexpr int most_jobs = max_projections + 2;

struct gemv_jobs {
  std::vector<rounding> roundings;
  std::vector<gemv> floats;  ///< Dense matrices only.
  std::vector<gemv> quantised;
};

/// Launches the activation quantisation and the float GEMVs, and leaves only the quantised GEMVs in `jobs`.
void prepare(const stream& on, gemv_jobs& jobs);

/// Says how early an overlapped launch may read the experts' work list and start to copy their weights.
enum class list_state {
  changing,  ///< Only once the earlier launches have ended. The next launch is held back until then.
  settled,   ///< At once, because an earlier launch with `changing` has already waited for the list.
};

/// Launches the quantised GEMVs, and removes them from `jobs`.
void multiply(const stream& on, gemv_jobs& jobs, list_state list = list_state::settled);

/// Converts a projection into jobs, which use the window's workspace. The float GEMVs ignore `op.gate`.
gemv_jobs jobs_of(const window& rows, const project_op& op);
/// The workspace that any projection of `rows` tokens with `columns` inputs needs, in bytes.
std::size_t projection_bytes(int rows, int columns);

/// Joins `gate` and `values` into `out`. Only float matrices need this launch; a `rounding` applies the gate
/// itself.
void apply_gates(const stream& on, const gating& how, const float* gate, const float* values, float* out,
                 int rows, int columns);

/// Adds the jobs that quantise the experts' inputs. They must be launched before `run_experts`.
void round_for_experts(const window& rows, const routed_layer& layer, gemv_jobs& jobs);

/// Runs the experts, with other jobs fused into their launches: `inward`, which has been through `prepare`,
/// runs with the gate and up matrices, and `outward` with the down matrices.
void run_experts(const stream& on, const window& rows, const experts_op& op, gemv_jobs inward,
                 gemv_jobs outward);

}  // namespace strata::detail::gpu::decode
