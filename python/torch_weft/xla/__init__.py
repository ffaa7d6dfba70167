"""Importing this provides ``torch_xla`` and the device "xla", in this process only."""

from ._modules import install as _install

_install()
