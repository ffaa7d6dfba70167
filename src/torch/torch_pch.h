#pragma once

// Precompiled: it is most of the time that each file in this folder takes.
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>
