"""A statement for each operator, which runs alike on pyinterp and on PyTorch.

`d` is each dimension in turn. In-place and `out=` forms and aliases run the same kernels, and a
composite runs those of others, so only the common ones have a statement of their own.
"""

from typing import Any

import numpy as np


def inputs(torch: Any, dtype: str, rows: int, columns: int) -> dict[str, object]:
    """The names that the statements use. Every large input has rows x columns elements."""
    random = np.random.default_rng(0)

    def real(values: Any) -> Any:
        return torch.tensor(np.array(values, np.float32)).to(getattr(torch, dtype))

    def below(high: int, *shape: int) -> Any:
        return torch.tensor(random.integers(0, high, shape))

    x, y, z = (real(random.standard_normal((rows, columns))) for _ in range(3))
    side = min(rows, columns)
    return {
        "torch": torch,
        "aten": torch.ops.aten,
        "F": torch.nn.functional,
        "dtype": x.dtype,
        "size": (rows, columns),
        "count": rows * columns,
        "side": side,
        "x": x,
        "y": y,
        "z": z,
        "same": x.clone(),
        "out": x.clone(),
        "p": real(random.uniform(0.05, 0.95, (rows, columns))),
        "big": real(random.uniform(1, 9, (rows, columns))),
        "row": y[0].clone(),
        "column": y[:, :1].clone(),
        "few": y[: max(rows // 8, 2)].clone(),
        "ordered": real(np.sort(random.standard_normal(columns))),
        "c": torch.complex(x.float(), y.float()),
        "mask": x > 0,
        "other": y > 0,
        "n": below(100, rows, columns) + 1,
        "m": below(8, rows, columns) + 1,
        "bytes": below(100, rows, columns).to(torch.int8),
        "index": below(side, rows, columns),
        "picks": below(side, side),
        "signal": x.view(2, 4, -1),
        "image": x.view(2, 4, rows // 2, columns // 4),
        "deep": x.view(1, 32, rows // 4, columns // 8),
        "filters": real(random.standard_normal((32, 32, 3, 3))),
        "volume": x.view(1, 2, 4, rows // 2, columns // 4),
        "heads": x.view(1, -1, rows // 2, 8 if columns < 64 else 64),
        "grid": real(random.uniform(-1, 1, (2, rows // 2, columns // 4, 2))),
        "kernel": real(random.standard_normal((4, 4, 3, 3))),
        "four": real(random.uniform(1, 2, 4)),
        "scales": torch.full((rows,), 0.1),
        "zeros": torch.zeros(rows, dtype=torch.int32),
    }


def each(template: str, names: str) -> list[str]:
    return [template.format(name) for name in names.split()]


def lines(text: str) -> list[str]:
    return [case.strip() for case in text.replace("\n", ";").split(";") if case.strip()]


ELEMENTWISE = [
    *each("torch.{}(x)", "abs asinh atan ceil cos cosh deg2rad erf erfc exp exp2 expm1 floor frac"),
    *each("torch.{}(x)", "isfinite isinf isnan isneginf isposinf logical_not nan_to_num neg"),
    *each("torch.{}(x)", "rad2deg reciprocal relu round sgn sigmoid sign signbit sin sinc sinh"),
    *each("torch.{}(x)", "square tan tanh trunc clone angle"),
    *each("torch.{}(p)", "acos asin atanh erfinv log log10 log1p log2 logit rsqrt sqrt"),
    *each("torch.{}(big)", "acosh lgamma"),
    *each("F.{}(x)", "celu elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu"),
    *each("F.{}(x)", "logsigmoid mish silu softplus softshrink"),
    *each("torch.{}(x, y)", "add atan2 copysign div eq floor_divide fmax fmin fmod ge gt hypot le"),
    *each("torch.{}(x, y)", "logaddexp lt maximum minimum mul ne nextafter remainder rsub sub"),
    *each("torch.{}(x, same)", "allclose equal isclose"),
    *each("torch.{}(x, y, z)", "addcdiv addcmul clamp lerp"),
    *each("torch.bitwise_{}(n, m)", "and or xor left_shift right_shift"),
    *each("torch.logical_{}(mask, other)", "and or xor"),
    *each("x.to(torch.{})", "float16 float64 int64"),
    *lines("""
    x * 2.5; x + row; x + column; x[:, ::2] + y[:, ::2]; x.view(size[::-1]).t() + y; out.add_(y)
    x > 0; x.clamp(-1, 1); x.clamp_min(0); x.clamp_max(0); x**2; p**1.7; p**x; 2**x
    torch.xlogy(x, p); torch.round(x, decimals=2); F.gelu(x, approximate='tanh'); F.glu(x, d)
    F.threshold(x, 0.5, 0); F.prelu(image, four); F.dropout(x); aten.native_dropout(x, 0.5, True)
    torch.where(mask, x, y); x.masked_fill(mask, 0); out.fill_(1); out.copy_(x); aten.copy(x, y)
    ~n; n << 2; n >> 2; n // m; n % m; n + m; torch.gcd(n, m); torch.lcm(n, m); n.to(dtype)
    aten.fake_quantize_per_tensor_affine(x, 0.1, 0, -128, 127)
    aten.fake_quantize_per_channel_affine(x, scales, zeros, 0, -128, 127)
    """),
]

REDUCTIONS = [
    *each("torch.{}(x)", "argmax max mean median min norm std sum"),
    *each("torch.{}(x, d)", "amax amin argmax argmin count_nonzero cummax cummin cumsum logsumexp"),
    *each("torch.{}(x, d)", "max mean median min nansum std std_mean sum var var_mean"),
    *each("torch.{}(x, d)", "softmax log_softmax"),
    *lines("""
    torch.prod(x.sign(), d); torch.cumprod(x.sign(), d); mask.all(d); mask.any(d); mask.sum(d)
    torch.aminmax(x, dim=d); aten.linalg_vector_norm(x, 2, [d]); aten.linalg_vector_norm(x, 1, [d])
    aten.linalg_vector_norm(x, 3, [d]); torch.bincount(n.view(-1)); torch.histc(x); F.mse_loss(x, y)
    torch.quantile(x, 0.3, d); aten._safe_softmax(x, d); F.normalize(x, dim=d)
    F.layer_norm(x, size[1:], row, row); F.rms_norm(x, size[1:], row); F.group_norm(image, 2)
    F.batch_norm(image, four, four, four, four); F.batch_norm(image, None, None, training=True)
    F.instance_norm(image); F.cosine_similarity(x, y, d); aten._weight_norm(x, column)
    """),
]

MATMULS = lines("""
    few @ x.t(); F.linear(few, x); torch.addmm(column.t(), few, x.t()); x @ row
    torch.addmv(column[:, 0], x, row); torch.dot(x.view(-1), y.view(-1))
    torch.bmm(heads[0], heads[0].mT); torch.baddbmm(four[0], heads[0].mT, heads[0])
    torch.outer(column[:, 0], row); torch.cdist(few, x); torch.cdist(few, x, 1); F.pdist(few)
    aten.linalg_cross(image[:, :3], image[:, 1:], dim=1); aten._int_mm(bytes[:32], bytes.t())
    F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
    aten.bilinear(x[:, :8], y[:, :8], z.view(-1)[:128].view(2, 8, 8))
    aten._weight_int8pack_mm(few, bytes, column.view(-1)); aten._grouped_mm(heads[0], heads[0].mT)
""")

IMAGES = [
    *each("F.{}_pool1d(signal, 2)", "avg max"),
    *each("F.{}_pool2d(image, 3, 2, 1)", "avg max"),
    *each("F.{}_pool3d(volume, 2)", "avg max"),
    *each("F.adaptive_{}_pool2d(image, 3)", "avg max"),
    *each("F.adaptive_{}_pool3d(volume, 3)", "avg max"),
    *each("F.interpolate(signal, scale_factor=2, mode='{}')", "nearest nearest-exact linear"),
    *each("F.interpolate(image, scale_factor=2, mode='{}')", "nearest nearest-exact"),
    *each("F.interpolate(image, scale_factor=2, mode='{}')", "bilinear bicubic"),
    *each("F.interpolate(image, scale_factor=0.5, mode='{}', antialias=True)", "bilinear bicubic"),
    *each("F.interpolate(volume, scale_factor=1.5, mode='{}')", "nearest nearest-exact trilinear"),
    *each("F.pad(signal, (2, 2), '{}')", "reflect replicate"),
    *each("F.pad(image, (2, 2, 2, 2), '{}')", "constant reflect replicate circular"),
    *each("F.pad(volume, (1,) * 6, '{}')", "reflect replicate"),
    *lines("""
    F.conv2d(deep, filters, padding=1); F.max_pool2d(deep, 2); F.adaptive_avg_pool2d(deep, 2)
    F.conv2d(image, kernel, padding=1); F.conv1d(signal, kernel[:, :, 0])
    F.conv_transpose2d(image, kernel); F.unfold(image, 2)
    aten.grid_sampler_2d(image, grid, 0, 0, False)
    F.fold(signal, (size[0], size[1] // 2), 2, stride=2); F.pixel_shuffle(image, 2)
    F.pixel_unshuffle(image, 2); aten.channel_shuffle(image, 2)
    aten.affine_grid_generator(x[:4, :3].reshape(2, 2, 3), image.shape, False)
    """),
]

FOURIER = lines("""
    torch.fft.rfft(x, dim=d); torch.fft.fft(c, dim=d); torch.fft.irfft(c, dim=d); torch.fft.fft2(c)
    torch.fft.rfft(x, size[1] - 3); torch.fft.rfft(x.view(-1)); torch.fft.fftfreq(count)
    torch.fft.rfftfreq(count); torch.stft(x.view(-1), side, window=row[:side], return_complex=True)
    torch.complex(x, y); torch.polar(p, x); c * c; c + c; c.abs(); c.angle(); aten.conj_physical(c)
    aten.unfold_backward(x, [count], 0, size[1], size[1])
""")

COPIES = lines("""
    x.t().contiguous(); image.permute(0, 2, 3, 1).contiguous(); x[:, ::2].contiguous()
    torch.cat([x, y], d); torch.stack([x, y], d); torch.stack([x, y], 2); x.flip(d); x.roll(3, d)
    x.repeat(2, 2); x.repeat_interleave(2, d); aten.repeat_interleave(m.view(-1)); x.tril()
    x.triu(); aten.diagonal_copy(x)
    torch.diag_embed(row); aten.diagonal_scatter(x, row[:side]); torch.diff(x, dim=d)
    aten.select_scatter(x, row, 0, 1); aten.slice_scatter(x, few, 0, 0, len(few))
""")

INDEXING = lines("""
    x.gather(d, index); x.index_select(d, picks); x[picks]; x[:, picks]; x[index, index]; x[mask]
    x.take(index); F.embedding(picks, x); aten.embedding_bag(x, index[0], picks[:1] * 0)
    x.scatter(d, index, y); x.scatter_add(d, index, y); x.scatter_reduce(d, index, y, 'amax')
    x.index_add(d, picks, y.narrow(d, 0, side)); x.index_copy(d, picks, y.narrow(d, 0, side))
    x.index_fill(d, picks, 0); x.index_put((picks,), row); x.index_put((index, index), y, True)
    x.masked_scatter(mask, y); x.masked_select(mask); mask.nonzero(); F.one_hot(picks, side)
    x.sort(d); x.argsort(d); x.view(-1).sort(); n.sort(d); x.topk(4, d); x.topk(side // 2, d)
    x.view(-1).topk(50); torch.searchsorted(ordered, x); torch.bucketize(x, ordered)
    torch.isin(n, picks); torch.unique(x); torch.unique(n); torch.unique(n, True, True, True)
    torch.unique(m, dim=d); torch.unique_consecutive(m)
""")

FACTORIES = [
    *each("torch.{}(size, dtype=dtype)", "zeros ones rand randn"),
    *each("torch.{}_like(x)", "zeros ones rand randn"),
    *each("aten.{}_window(count, dtype=dtype)", "bartlett blackman hamming hann"),
    *each("torch.{}(0, 1, count, dtype=dtype)", "linspace logspace"),
    *each("aten.{}_indices(*size)", "tril triu"),
    *lines("""
    torch.full(size, 2, dtype=dtype); torch.eye(*size, dtype=dtype); torch.arange(count)
    torch.arange(count, dtype=dtype); torch.randint(100, size); torch.randperm(count)
    torch.bernoulli(p); out.exponential_(); torch.multinomial(p, 1); torch.multinomial(p, 4, True)
    """),
]

# These touch no elements, so their size does not matter.
VIEWS = lines("""
    x.view(-1); x.t(); x.permute(1, 0); x[1]; x[1:3]; x.unsqueeze(0); x.squeeze(); x.detach()
    row.expand(size); x.diagonal(); x.split(4); x.unbind(); x.unfold(1, 2, 2); torch.empty(size)
    torch.empty_like(x); x.as_strided([2], [2]); torch.view_as_real(c); x[0, 0].item()
""")

CASES = [*ELEMENTWISE, *REDUCTIONS, *MATMULS, *IMAGES, *FOURIER, *COPIES, *INDEXING, *FACTORIES]
