// The operators that the composite ones in this directory call through the dispatcher.
#pragma once

#include "pyinterp/operator.h"

namespace pyinterp::nn::aten {

inline const Op add("aten::add.Tensor");
inline const Op addmm("aten::addmm");
inline const Op bmm("aten::bmm");
inline const Op clone("aten::clone");
inline const Op contiguous("aten::contiguous");
inline const Op div("aten::div.Tensor");
inline const Op dropout("aten::dropout");
inline const Op expand("aten::expand");
inline const Op matmul("aten::matmul");
inline const Op mean("aten::mean.dim");
inline const Op mm("aten::mm");
inline const Op mul("aten::mul.Tensor");
inline const Op permute("aten::permute");
inline const Op reshape("aten::reshape");
inline const Op scalar_tensor("aten::scalar_tensor");
inline const Op squeeze("aten::squeeze.dim");
inline const Op sum("aten::sum.dim_IntList");
inline const Op t("aten::t");
inline const Op to_dtype("aten::to.dtype");
inline const Op transpose("aten::transpose.int");
inline const Op unsafe_view("aten::_unsafe_view");
inline const Op unsqueeze("aten::unsqueeze");
inline const Op view("aten::view");

}  // namespace pyinterp::nn::aten
