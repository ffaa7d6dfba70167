#pragma once

// Precompiled: it is most of the time that each file in this folder takes.
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>
