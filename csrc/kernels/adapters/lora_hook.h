// The `after` hook that adds a LoRA adapter's update to a layer's matmul. It needs no GIL.
#pragma once

#include <mutex>

#include "dispatch/hooks.h"
#include "kernels/lora_loops.h"

namespace pyinterp::nn {

/// Makes a result into `(result + scale * x @ down.T @ up) * gain + shift`.
struct LoraUpdate {
  Tensor down;  ///< (rank, inputs)
  Tensor up;    ///< (rank, outputs)
  double scale;
  /// One for each output, or undefined. DoRA has both, and a bias of `up` is a shift.
  Tensor gain, shift;
};

/// It computes in float32, unless the factors are float64. Where the caller's precision is lower,
/// it reads a copy of the factors in bfloat16 or int8.
class LoraHook final : public AfterHook {
 public:
  /// `input` is the position of `x` among the operator's arguments.
  LoraHook(size_t input, LoraUpdate update);
  void run(const Operator& op, Args args, Value& result) const override;

  mutable std::atomic<int64_t> calls{0};

 private:
  /// The factors in one dtype, which are made on first use.
  struct Factors {
    LoraRows
        loop;  ///< All that the loop needs of them, since each pointer followed is a cache miss.
    Tensor down, up;
    std::vector<float> scales;
    std::vector<float> down_steps, up_steps;  ///< For int8: what one unit of each row is worth.
    std::once_flag made;
  };
  /// What the caller's registrations mean for the update.
  struct Choice {
    uint64_t table_changes : 56;  ///< When this was worked out.
    uint64_t factors : 7;         ///< An index into `factors_`.
    uint64_t is_observed : 1;
  };
  Choice choose() const;
  void make(Factors& factors, DType dtype) const;
  Tensor by_operators(const Tensor& x, const Tensor& result, const Factors& factors) const;

  size_t input_;
  /// The last choice, which holds for calls in the first module that the hook ran in.
  mutable std::atomic<Choice> choice_{};
  mutable std::atomic<const Module*> module_{nullptr};
  mutable Factors factors_[3];  ///< As given, in int8, and in bfloat16.
  LoraUpdate update_;
};

}  // namespace pyinterp::nn
