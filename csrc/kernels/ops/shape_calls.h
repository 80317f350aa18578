// The operators that views, factories, indexing and layout call through the dispatcher.
#pragma once

#include "pyinterp/operator.h"

namespace pyinterp::dispatched {

inline const Op alias("aten::alias");
inline const Op as_strided("aten::as_strided");
inline const Op cat("aten::cat");
inline const Op clone("aten::clone");
inline const Op contiguous("aten::contiguous");
inline const Op copy_("aten::copy_");
inline const Op diagonal("aten::diagonal");
inline const Op empty("aten::empty.memory_format");
inline const Op empty_like("aten::empty_like");
inline const Op empty_strided("aten::empty_strided");
inline const Op expand("aten::expand");
inline const Op fill_("aten::fill_.Scalar");
inline const Op flatten("aten::flatten.using_ints");
inline const Op index_select("aten::index_select");
inline const Op item("aten::item");
inline const Op narrow("aten::narrow");
inline const Op new_empty("aten::new_empty");
inline const Op permute("aten::permute");
inline const Op reshape("aten::reshape");
inline const Op select("aten::select.int");
inline const Op slice("aten::slice.Tensor");
inline const Op transpose("aten::transpose.int");
inline const Op unsqueeze("aten::unsqueeze");
inline const Op view("aten::view");
inline const Op zero_("aten::zero_");
inline const Op zeros("aten::zeros");

}  // namespace pyinterp::dispatched
