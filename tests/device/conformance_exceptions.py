"""Where the device is not compared with eager, or differs from it, and why."""

#: Random draws match eager's in distribution only, and `empty` promises no values. For these
#: operators, only shapes and types are compared.
RANDOM = (
    r"empty|^rand|^normal|^(bernoulli|cauchy|exponential|geometric|log_normal|multinomial|uniform)$"
    r"|dropout|rrelu|fractional_max_pool|_lowrank|multi_head_attention|scaled_dot_product_attention"
)

#: Names, the groups in which they fail, and the reason.
EXCEPTIONS = []
