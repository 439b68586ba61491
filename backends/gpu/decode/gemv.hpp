#pragma once

// A decode window's products, dense or experts', take two launches. `prepare` rounds their inputs, once for
// all blocks, and multiplies the float matrices meanwhile. `multiply` then takes the quantised ones. Each
// launch has a list of jobs, which may come from different operations.

#include <vector>

#include "gpu/kernels.hpp"
#include "gpu/moe_work_list.hpp"

namespace strata::detail::gpu::decode {

/// Rounds rows of floats for the matrices of one format.
struct rounding {
  const float* input;
  const float* gate;  ///< If not null, the input is swiglu(gate, input).
  int rows, columns;
  weight_format format;
  std::byte* out;  ///< Of `rounded_bytes(rows, columns)`.
};

std::size_t rounded_bytes(int rows, int columns);

/// Says that a product's matrices are experts'. Each pick has a row of output, and shares a row of input.
struct expert_source {
  const group_list* list = nullptr;
  std::size_t offset = 0;  ///< Of the matrix in a packed expert.
  int selections_per_input = 1;
  /// The launch that follows reads these bytes of each expert.
  std::size_t next_offset = 0, next_bytes = 0;
};

struct gemv {
  matrix weights;     ///< Without data, if they are experts'.
  const void* input;  ///< Floats for float weights, and otherwise what a `rounding` left.
  float* out;
  int out_rows;
  expert_source experts{};
  fused_add residual_add{};  ///< Only for a dense, quantised matrix.
};

/// The most jobs of each kind in a launch: a projection's, and two for experts.
inline constexpr int most_jobs = max_projections + 2;

struct gemv_jobs {
  std::vector<rounding> roundings;
  std::vector<gemv> floats;  ///< Never experts'.
  std::vector<gemv> quantised;
};

/// Launches the roundings and the float products, and leaves only the quantised ones in `jobs`.
void prepare(const stream& on, gemv_jobs& jobs);

/// When a launch with experts may read their list, and copy their weights.
enum class list_state {
  changing,  ///< Once the launches before it have ended. It lets no other start until then.
  settled,   ///< At once, as it follows a launch of the other kind.
};

/// Launches the quantised products, and clears them.
void multiply(const stream& on, gemv_jobs& jobs, list_state list = list_state::settled);

/// A projection's jobs, which use the window's workspace. Its float products ignore the gate.
gemv_jobs jobs_of(const window& rows, const project_op& op);
/// The workspace that any projection of this size fits in.
std::size_t projection_bytes(int rows, int columns);

/// out = swiglu(gate, values), for float matrices.
void apply_gates(const stream& on, const float* gate, const float* values, float* out, int count);

/// Adds the roundings that must be done before `run_experts`.
void round_for_experts(const window& rows, const routed_layer& layer, gemv_jobs& jobs);

/// Runs the experts, and other jobs in the same launches: `inward`, which is prepared, and then `outward`.
void run_experts(const stream& on, const window& rows, const routed_layer& layer, gemv_jobs inward,
                 gemv_jobs outward);

}  // namespace strata::detail::gpu::decode
