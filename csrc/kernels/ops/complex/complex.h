// What other kernels use to handle complex64. None of it goes through the dispatcher.
#pragma once

#include "kernels/ops/pointwise/variants.h"

namespace pyinterp {

/// float32 views of a complex64 tensor: of one part, or of both along a new last dimension.
Tensor real_part(const Tensor& tensor);
Tensor imag_part(const Tensor& tensor);
Tensor both_parts(const Tensor& tensor);
/// A new complex64 tensor from parts that broadcast together.
Tensor from_parts(const Tensor& real, const Tensor& imag);

/// For an operator that is linear in its first argument, such as a sum: runs the `body` for real
/// numbers on each part. The last argument is the optional dtype of the result.
Tensor apply_to_parts(Body body, const Tensor* out, Args args);
/// Whether such an operator's result is complex.
bool gives_complex(const Tensor* out, Args args);

/// `beta * addend + alpha * (a @ b)`, from four products of real matrices. `addend` may be absent.
Tensor multiply_by_parts(Tensor (*multiply)(const Tensor&, const Tensor&), const Tensor& a,
                         const Tensor& b, OptionalTensor addend, Scalar beta, Scalar alpha);

/// Does the work of `stub` where the common dtype is complex64. Throws if it has no such loop.
void run_complex_loop(const ElementwiseStub& stub, TensorIterator& iter);

}  // namespace pyinterp
