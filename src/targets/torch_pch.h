#pragma once

// Precompiled: it is most of the time that a file which uses PyTorch takes.
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>
