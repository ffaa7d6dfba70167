"""Where the device is not compared with eager, or differs from it, and why."""

from harness import ON_GPU, ON_PJRT

#: Draws match eager's in distribution only. For the samples of these operators in which eager
#: advances its generator, only shapes and types are compared.
RANDOM = {
    "bernoulli",
    "cauchy",
    "exponential",
    "geometric",
    "log_normal",
    "multinomial",
    "nn.functional.alpha_dropout",
    "nn.functional.dropout",
    "nn.functional.dropout2d",
    "nn.functional.dropout3d",
    "nn.functional.feature_alpha_dropout.with_train",
    "nn.functional.fractional_max_pool2d",
    "nn.functional.fractional_max_pool3d",
    "nn.functional.multi_head_attention_forward",
    "nn.functional.rrelu",
    "nn.functional.scaled_dot_product_attention",
    "normal",
    "normal.in_place",
    "normal.number_mean",
    "pca_lowrank",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "svd_lowrank",
    "uniform",
}

#: These promise no values, so only shapes and types are compared.
UNINITIALISED = {
    "empty",
    "empty_like",
    "empty_permuted",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
}

#: The size thresholds change the route of these in float32. `make conformance` finds any others.
TILED = {
    "__rmatmul__",
    "addbmm",
    "addmm",
    "addmm.decomposed",
    "baddbmm",
    "bmm",
    "bmm.triton_optimized",
    "cdist",
    "cholesky",
    "cholesky_inverse",
    "cholesky_solve",
    "corrcoef",
    "cov",
    "einsum",
    "linalg.cholesky",
    "linalg.cholesky_ex",
    "linalg.cond",
    "linalg.eigh",
    "linalg.eigvalsh",
    "linalg.householder_product",
    "linalg.inv",
    "linalg.inv_ex",
    "linalg.lstsq",
    "linalg.lstsq.grad_oriented",
    "linalg.lu",
    "linalg.lu_factor",
    "linalg.lu_factor_ex",
    "linalg.lu_solve",
    "linalg.matrix_norm",
    "linalg.matrix_power",
    "linalg.multi_dot",
    "linalg.norm",
    "linalg.norm.subgradients_at_zero",
    "linalg.pinv",
    "linalg.pinv.hermitian",
    "linalg.pinv.singular",
    "linalg.qr",
    "linalg.solve",
    "linalg.solve_ex",
    "linalg.solve_triangular",
    "linalg.svd",
    "linalg.svdvals",
    "linalg.tensorinv",
    "linalg.tensorsolve",
    "lu",
    "lu_solve",
    "matmul",
    "mm",
    "nn.functional.bilinear",
    "nn.functional.conv1d",
    "nn.functional.conv2d",
    "nn.functional.conv3d",
    "nn.functional.conv_transpose1d",
    "nn.functional.conv_transpose2d",
    "nn.functional.conv_transpose3d",
    "nn.functional.linear",
    "nn.functional.linear_cross_entropy",
    "nn.functional.linear_cross_entropy.chunked",
    "nn.functional.linear_cross_entropy.chunked_none",
    "nn.functional.multi_head_attention_forward",
    "nn.functional.scaled_dot_product_attention",
    "norm.nuc",
    "ormqr",
    "pca_lowrank",
    "pinverse",
    "qr",
    "svd",
    "svd_lowrank",
    "tensordot",
    "triangular_solve",
}

#: With colliding writes, these give eager's results on a GPU only in deterministic mode.
COLLIDING = r"scatter|index|put|take|gather|embedding|unpool|getitem"

#: Names, the groups in which they fail, and the reason.
EXCEPTIONS = []

if ON_GPU:
    EXCEPTIONS.append(
        (
            {f"nn.functional.{name}" for name in ("layer_norm", "nll_loss", "cross_entropy")},
            {"float16", "bfloat16"},
            "a GPU adds up in floats, where the CPU rounds to 16 bits",
        )
    )

if ON_PJRT:
    EXCEPTIONS += [
        ({"asin", "atanh"}, {"float32"}, "the gradient's 1 - x * x is rounded once, not twice"),
        ({"pow"}, {"float32"}, "a gradient's terms cancel, and are added in another order"),
        (
            {"nn.functional.batch_norm", "native_batch_norm", "_native_batch_norm_legit", "rsqrt"},
            {"bfloat16"},
            "it is rounded once, where the CPU's kernel rounds between its steps",
        ),
        ({"sort", "msort", "argsort"}, {"bfloat16"}, "eager leaves ties in any order"),
        ({"topk"}, {"bfloat16", "int64"}, "eager leaves ties in any order"),
    ]
