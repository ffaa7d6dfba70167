#pragma once

#include <dlfcn.h>

#include <initializer_list>
#include <stdexcept>
#include <string>

namespace weft {

/// Something that a target needs is missing, or too old.
class Unavailable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A library that is opened at run time, so that weft builds and loads without it. It stays open.
class SharedLibrary {
 public:
  /// A library that the process has loaded already goes before any other of `names`.
  SharedLibrary(const char* purpose, std::initializer_list<const char*> names) : purpose_(purpose) {
    for (const int only_loaded : {RTLD_NOLOAD, 0}) {
      for (const char* name : names) {
        handle_ = dlopen(name, RTLD_NOW | only_loaded);
        if (handle_ != nullptr) return;
      }
    }
    throw Unavailable(purpose_ + " cannot be loaded (" + dlerror() + ")");
  }

  /// Converts to a pointer to any function.
  struct Symbol {
    void* address;

    template <typename Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(address);
    }
  };

  Symbol operator[](const char* name) const {
    void* address = dlsym(handle_, name);
    if (address == nullptr) throw Unavailable(purpose_ + " is too old: it lacks " + name);
    return {address};
  }

 private:
  std::string purpose_;
  void* handle_ = nullptr;
};

}  // namespace weft
