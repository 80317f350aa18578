// A strided view of storage. Its shape and strides never change.
#pragma once

#include "pyinterp/dims.h"
#include "pyinterp/scalar.h"
#include "pyinterp/storage.h"

namespace pyinterp {

/// The part of a tensor that is a Python subclass instance. Its presence adds the Python key.
class Subclass {
 public:
  virtual ~Subclass() = default;
};

namespace detail {

struct TensorImpl : RefCounted {
  static void destroy(TensorImpl* impl);

  char* data;  // The first element; null on Meta.
  int64_t numel;
  DType dtype;
  Device device;
  bool contiguous;
  bool wrapped_number = false;
  Dims shape;
  Dims strides;
  int64_t offset;
  Storage* storage;
  // Only a root counts a reference on the storage; its views count on the root. Each interpreter
  // gets its own root (see Tensor::alias), so viewing a shared weight writes no shared memory.
  Ref<TensorImpl> root;
  std::unique_ptr<Subclass> subclass;
};

}  // namespace detail

/// None of these members goes through the dispatcher.
class Tensor {
 public:
  /// An undefined tensor, which stands for None.
  Tensor() = default;
  static Tensor empty(IntSpan shape, DType dtype, Device device = Device::CPU);
  static Tensor empty_strided(IntSpan shape, IntSpan strides, DType dtype,
                              Device device = Device::CPU);
  /// Checks that every element lies inside the storage.
  static Tensor from_storage(Ref<Storage> storage, DType dtype, IntSpan shape, IntSpan strides,
                             int64_t offset = 0);
  /// A 0-d CPU tensor that ranks lowest in type promotion, and is a number again in Python.
  static Tensor wrap_number(Scalar number);
  /// The same for a complex number, which a Scalar cannot hold.
  static Tensor wrap_complex(Complex64 number);

  bool defined() const { return static_cast<bool>(impl_); }
  DType dtype() const { return impl_->dtype; }
  Device device() const { return impl_->device; }
  bool is_meta() const { return impl_->device == Device::Meta; }
  int64_t dim() const { return static_cast<int64_t>(impl_->shape.size()); }
  int64_t numel() const { return impl_->numel; }
  IntSpan shape() const { return impl_->shape; }
  /// In elements, and never negative.
  IntSpan strides() const { return impl_->strides; }
  /// These two accept a negative dimension, and throw on one out of range.
  int64_t size(int64_t dim) const { return impl_->shape[checked(dim)]; }
  int64_t stride(int64_t dim) const { return impl_->strides[checked(dim)]; }
  int64_t storage_offset() const { return impl_->offset; }
  Storage& storage() const { return *impl_->storage; }
  bool is_contiguous() const { return impl_->contiguous; }
  bool is_wrapped_number() const { return impl_->wrapped_number; }
  bool is_same(const Tensor& other) const { return impl() == other.impl(); }

  /// The first element. The caller has checked the dtype.
  template <class T = void>
  const T* data() const {
    storage().keep_elements();
    return reinterpret_cast<const T*>(impl_->data);
  }
  /// The same, for writing. Throws if the storage is read-only.
  template <class T = void>
  T* mutable_data() const {
    PYINTERP_CHECK(!storage().read_only(), "cannot write to a frozen (read-only) tensor; ",
                   "clone() it first");
    return reinterpret_cast<T*>(impl_->data);
  }
  /// The value of a real CPU tensor with one element.
  Scalar item() const;

  /// Another view of the storage, checked against its bounds. `offset` is from its start.
  Tensor as_strided(IntSpan shape, IntSpan strides, int64_t offset) const;
  /// The same, reading the bytes as another dtype, in whose elements all three are given.
  Tensor as_strided(IntSpan shape, IntSpan strides, int64_t offset, DType dtype) const;
  /// The same view with a reference count of its own, for another interpreter or thread.
  Tensor alias() const;
  /// A contiguous copy of a CPU tensor in new storage.
  Tensor deep_copy() const;
  /// Makes the storage read-only for good, and returns this tensor. If foreign code may hold a
  /// writable pointer to it, returns a frozen copy instead.
  Tensor freeze() const;

  Subclass* subclass() const { return impl_->subclass.get(); }
  Tensor with_subclass(std::unique_ptr<Subclass> subclass) const;

  detail::TensorImpl* impl() const { return impl_.get(); }

 private:
  friend class Value;
  explicit Tensor(Ref<detail::TensorImpl> impl) : impl_(std::move(impl)) {}
  size_t checked(int64_t index) const {
    const int64_t wrapped = index < 0 ? index + dim() : index;
    PYINTERP_CHECK_AS(Index, wrapped >= 0 && wrapped < dim(), "dimension ", index,
                      " is out of range for shape ", shape());
    return static_cast<size_t>(wrapped);
  }

  Ref<detail::TensorImpl> impl_;
};

}  // namespace pyinterp
