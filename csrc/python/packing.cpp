// Turns an interpreter's objects into plain data that can cross to another, and back.
#include "python/constants.h"
#include "python/convert.h"
#include "python/crossing.h"

namespace pyinterp::python {
namespace {

using Tag = Value::Tag;

/// Containers nested deeper than this, which includes those that contain themselves, are pickled.
constexpr int kMaxDepth = 48;
/// Shorter text costs less to copy again than to look up.
constexpr Py_ssize_t kLongText = 256;

// A Value is a tree. These two let its branches meet, and only an Unpacker reads them.

/// A value that is unpacked once, however many places refer to it.
struct Repeated final : Object {
  const char* python_class() const override { return ""; }
  Value value;
};

/// An item of the one list in which all of a value's pickled objects cross, so that what they have
/// in common crosses once.
struct PickledItem final : Object {
  PickledItem(Value list, Py_ssize_t index) : list(std::move(list)), index(index) {}
  const char* python_class() const override { return ""; }
  Value list;  // A Repeated.
  Py_ssize_t index;
};

Value owning(Object* object) { return Ref<Object>::adopt(object); }

Repeated& repeated_in(const Value& value) { return static_cast<Repeated&>(value.to_object()); }

class Packer {
 public:
  enum class Form {
    Tree,         ///< Every appearance of an object is a copy, which C++ can read.
    NoRepeats,    ///< Throws FoundRepeat if an object appears twice. Most values have none.
    WithRepeats,  ///< Wraps each object that may appear twice.
  };
  struct FoundRepeat {};

  Packer(State& state, Form form) : state_(state), form_(form) {}

  Value pack(PyObject* object) {
    Value value;
    try {
      value = pack_at(object, 0);
    } catch (TooDeep) {
      return pickle(object);
    }
    if (to_pickle_) repeated_in(pickled_list_).value = pickle(to_pickle_.get());
    return value;
  }

 private:
  struct TooDeep {};
  struct Seen {
    PyRef object;  // So that no other gets its address.
    Value value;
  };

  Value pack_at(PyObject* object, int depth) {
    if (std::optional<Value> value = pack_small(object)) return std::move(*value);
    if (form_ == Form::Tree || depth == 0) return pack_large(object, depth);

    if (const auto found = seen_.find(object); found != seen_.end()) {
      if (form_ == Form::NoRepeats) throw FoundRepeat();
      return found->second.value;
    }
    Value value = pack_large(object, depth);
    Seen seen{PyRef::share(object), Value()};
    if (form_ == Form::WithRepeats) {
      seen.value = owning(new Repeated);
      repeated_in(seen.value).value = std::exchange(value, seen.value);
    }
    seen_.emplace(object, std::move(seen));
    return value;
  }

  // What takes the same few bytes however often it appears.
  std::optional<Value> pack_small(PyObject* object) {
    if (Py_IS_TYPE(object, state_.objects.tensor_type)) {
      const Tensor& tensor = tensor_in(object);
      if (!tensor.storage().outlives_lender()) return std::nullopt;
      return Value(tensor);
    }
    if (Py_IsNone(object)) return Value();
    if (PyBool_Check(object) || PyFloat_CheckExact(object)) return Value(plain_number(object));
    if (PyLong_CheckExact(object)) {
      int overflow;
      const int64_t number = PyLong_AsLongLongAndOverflow(object, &overflow);
      if (overflow) return std::nullopt;
      return Value(number);
    }
    if (PyUnicode_CheckExact(object)) {
      if (PyUnicode_GET_LENGTH(object) >= kLongText) return std::nullopt;
      return pack_text(object);
    }
    if (PyBytes_CheckExact(object)) {
      if (PyBytes_GET_SIZE(object) >= kLongText) return std::nullopt;
      return pack_bytes(object);
    }
    if (PyTuple_CheckExact(object)) {
      if (PyTuple_GET_SIZE(object) > 0) return std::nullopt;
      return Value::tuple({});
    }
    if (PyObject_TypeCheck(object, state_.objects.object_type)) {
      return Value(cast<SharedObject>(object).object);
    }
    if (Value constant = constant_value(state_, object); !constant.is_none()) return constant;
    return std::nullopt;
  }

  Value pack_large(PyObject* object, int depth) {
    if (Py_IS_TYPE(object, state_.objects.tensor_type)) {
      // Its memory would die with this interpreter.
      const Tensor& tensor = tensor_in(object);
      return tensor.storage().read_only() ? tensor.freeze() : tensor.deep_copy();
    }
    if (PyTuple_CheckExact(object) || Py_IS_TYPE(object, state_.objects.size_type))
      return pack_items(Tag::Tuple, tuple_items(object), depth);
    if (PyList_CheckExact(object)) {
      const PyRef snapshot = PyRef::take(PyList_AsTuple(object));
      return pack_items(Tag::List, tuple_items(snapshot.get()), depth);
    }
    if (PyDict_CheckExact(object)) return pack_dict(object, depth);
    if (PyBytes_CheckExact(object)) return pack_bytes(object);
    if (PyUnicode_CheckExact(object)) {
      if (std::optional<Value> text = pack_text(object)) return std::move(*text);
    }
    return pack_other(object, depth);
  }

  // Empty for text with a lone surrogate, which only pickle can carry.
  static std::optional<Value> pack_text(PyObject* text) {
    if (PyUnicode_AsUTF8AndSize(text, nullptr)) return Value(utf8(text));
    PyErr_Clear();
    return std::nullopt;
  }

  static Value pack_bytes(PyObject* bytes) {
    return Value::bytes({PyBytes_AS_STRING(bytes), static_cast<size_t>(PyBytes_GET_SIZE(bytes))});
  }

  Value pack_items(Tag tag, PyArgs items, int depth) {
    if (depth > kMaxDepth) throw TooDeep();
    std::vector<Value> values;
    values.reserve(items.size());
    for (PyObject* item : items) values.push_back(pack_at(item, depth + 1));
    return Value::sequence(tag, std::move(values));
  }

  Value pack_dict(PyObject* dict, int depth) {
    const PyRef pairs = PyRef::take(PyDict_Items(dict));
    std::vector<PyObject*> items;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(pairs.get()); ++i) {
      for (PyObject* half : tuple_items(PyList_GET_ITEM(pairs.get(), i))) items.push_back(half);
    }
    return pack_items(Tag::Dict, items, depth);
  }

  Value pack_other(PyObject* object, int depth) {
    // Other libraries' arrays and scalars become tensors and numbers.
    const PyRef plain = state_.helper(Helper::Simplify)(object, Py_False);
    if (!Py_IsNone(plain.get())) return pack_at(plain.get(), depth);
    if (form_ == Form::Tree || depth == 0) return pickle(object);

    if (!to_pickle_) {
      to_pickle_ = PyRef::take(PyList_New(0));
      pickled_list_ = owning(new Repeated);
    }
    const Py_ssize_t index = PyList_GET_SIZE(to_pickle_.get());
    ok(PyList_Append(to_pickle_.get(), object));
    return owning(new PickledItem(pickled_list_, index));
  }

  Value pickle(PyObject* object) {
    const PyRef parts = state_.helper(Helper::Simplify)(object, Py_True);
    return Packer(state_, Form::Tree).pack_items(Tag::Pickled, tuple_items(parts.get()), 0);
  }

  State& state_;
  const Form form_;
  std::unordered_map<PyObject*, Seen> seen_;
  PyRef to_pickle_;
  Value pickled_list_;
};

class Unpacker {
 public:
  explicit Unpacker(State& state) : state_(state) {}

  PyRef unpack(const Value& value) {
    const auto convert = [&](const Value& item) { return unpack(item); };
    switch (value.tag()) {
      case Tag::None:
        return py_none();
      case Tag::Bool:
      case Tag::Int:
      case Tag::Double:
        return number_object(value.to_scalar());
      case Tag::DType:
      case Tag::Device:
      case Tag::Layout:
      case Tag::MemoryFormat:
        return constant_object(state_, value);
      case Tag::Tensor:
        return new_tensor_object(state_, value.to_tensor().alias());
      case Tag::Object:
        return unpack_object(value.to_object());
      case Tag::String:
        return py_str(value.to_string());
      case Tag::Bytes:
        return PyRef::take(
            PyBytes_FromStringAndSize(value.to_string().data(), std::ssize(value.to_string())));
      case Tag::IntList:
        return list_of(value.to_ints(), py_int);
      case Tag::List:
        return list_of(value.items(), convert);
      case Tag::Tuple:
        return tuple_of(value.items(), convert);
      case Tag::Pickled:
        return state_.helper(Helper::Unpickle)(tuple_of(value.items(), convert).get());
      case Tag::Dict:
        break;
    }
    return unpack_dict(value.items());
  }

 private:
  PyRef unpack_dict(Args items) {
    PyRef dict = PyRef::take(PyDict_New());
    for (size_t i = 0; i + 1 < items.size(); i += 2) {
      const PyRef key = unpack(items[i]);
      const PyRef value = unpack(items[i + 1]);
      ok(PyDict_SetItem(dict.get(), key.get(), value.get()));
    }
    return dict;
  }

  PyRef unpack_object(Object& object) {
    if (const auto* repeated = dynamic_cast<const Repeated*>(&object)) {
      if (!made_.contains(repeated)) made_.emplace(repeated, unpack(repeated->value));
      return PyRef::share(made_.at(repeated).get());
    }
    if (const auto* item = dynamic_cast<const PickledItem*>(&object)) {
      return PyRef::take(PySequence_GetItem(unpack(item->list).get(), item->index));
    }
    return wrap_shared_object(state_, object);
  }

  State& state_;
  std::unordered_map<const Repeated*, PyRef> made_;
};

}  // namespace

Value State::pack(PyObject* object) {
  check_alive();
  return Packer(*this, Packer::Form::Tree).pack(object);
}

Value State::pack_for_python(PyObject* object) {
  check_alive();
  try {
    return Packer(*this, Packer::Form::NoRepeats).pack(object);
  } catch (Packer::FoundRepeat) {
    return Packer(*this, Packer::Form::WithRepeats).pack(object);
  }
}

PyRef State::unpack(const Value& value) {
  check_alive();
  return Unpacker(*this).unpack(value);
}

}  // namespace pyinterp::python
