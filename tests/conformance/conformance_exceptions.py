"""Where the device is not compared with eager, or differs from it, and why."""

from harness import ON_GPU

#: Random draws match eager's in distribution only, and `empty` promises no values. For these
#: operators, only shapes and types are compared.
RANDOM = (
    r"empty|^rand|^normal|^(bernoulli|cauchy|exponential|geometric|log_normal|multinomial|uniform)$"
    r"|dropout|rrelu|fractional_max_pool|_lowrank|multi_head_attention|scaled_dot_product_attention"
)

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
