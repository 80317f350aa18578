// The `after` hook that adds a LoRA adapter's update to a layer's matmul. It needs no GIL.
#pragma once

#include <mutex>

#include "dispatch/hooks.h"

namespace pyinterp::nn {

/// Makes a result into `(result + scale * x @ down.T @ up) * gain + shift`.
struct LoraUpdate {
  Tensor down;  ///< (rank, inputs)
  Tensor up;    ///< (rank, outputs)
  double scale;
  /// One for each output, or undefined. DoRA has both, and a bias of `up` is a shift.
  Tensor gain, shift;
};

/// It computes in float32, unless the factors are float64. Where the caller's precision is int8 or
/// bf16, it reads a copy of the factors in that type.
class LoraHook final : public AfterHook {
 public:
  /// `input` is the position of `x` among the operator's arguments.
  LoraHook(size_t input, LoraUpdate update);
  void run(const Operator& op, Args args, Value& result) const override;

  mutable std::atomic<int64_t> calls{0};

 private:
  /// The factors as the loop reads them, and a scale for each rank.
  struct Factors {
    std::once_flag made;
    Tensor down, up;
    std::vector<float> scales;
    std::vector<float> down_steps, up_steps;  ///< For int8: what one unit of each row is worth.
  };
  const Factors& factors_in(DType dtype) const;
  bool suits_loop(const Tensor& x, const Tensor& result) const;
  Tensor fused(const Tensor& x, const Tensor& result, const Factors& factors) const;
  Tensor by_operators(const Tensor& x, const Tensor& result, const Factors& factors) const;

  size_t input_;
  LoraUpdate update_;
  mutable Factors as_given_, int8_, bfloat16_;
};

}  // namespace pyinterp::nn
