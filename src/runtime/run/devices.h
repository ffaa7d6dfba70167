#pragma once

// A target's devices go by their numbers. Each thread has a current one: its new storages are
// there, and its work runs there.

#include "support/immovable.h"

namespace weft {

/// All that an 8-bit index can name.
inline constexpr int kMaxDevices = 128;
/// As a thread's choice, it stands for whatever the process's default is.
inline constexpr int kDefaultDevice = -1;

int currentDevice();
/// Returns the calling thread's previous choice.
int chooseDevice(int device);
void setDefaultDevice(int device);

/// The calling thread's choice, for as long as it exists.
class OnDevice : Immovable {
 public:
  explicit OnDevice(int device) : previous_(chooseDevice(device)) {}
  ~OnDevice() { chooseDevice(previous_); }

 private:
  int previous_;
};

}  // namespace weft
