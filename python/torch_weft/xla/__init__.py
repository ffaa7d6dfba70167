"""Importing this provides the common names of ``torch_xla``, in this process only."""

from ._modules import install as _install

_install()
