#include "python/host/json_bindings.h"

#include <optional>

#include "python/host/json_arrays.h"

namespace py = pybind11;

namespace pyinterp::json {
namespace {

// Below this, handing the GIL over and getting it back costs more than the work.
constexpr size_t kShortBytes = 4096;

template <class T>
std::span<T> elements(const py::buffer_info& buffer) {
  const bool fits = buffer.ndim == 1 && buffer.item_type_is_equivalent_to<std::remove_const_t<T>>();
  if (!fits || (buffer.size > 1 && buffer.strides[0] != buffer.itemsize)) {
    throw py::type_error("expected a flat, contiguous buffer of another type than " +
                         buffer.format);
  }
  return {static_cast<T*>(buffer.ptr), static_cast<size_t>(buffer.size)};
}

std::string_view text_of(const py::buffer_info& buffer) {
  const std::span<const uint8_t> bytes = elements<const uint8_t>(buffer);
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

template <class Work>
auto run(size_t bytes, Work work) {
  try {
    std::optional<py::gil_scoped_release> released;
    if (bytes > kShortBytes) released.emplace();
    return work();
  } catch (const std::invalid_argument& error) {
    // The message quotes the client's bytes, which need not be UTF-8.
    py::set_error(PyExc_ValueError, py::bytes(error.what()).attr("decode")("utf-8", "replace"));
    throw py::error_already_set();
  }
}

py::list to_list(const std::vector<size_t>& sizes) {
  py::list list;
  for (const size_t size : sizes) list.append(size);
  return list;
}

py::tuple outline(const py::buffer& document, std::string_view marker, size_t max_bytes,
                  size_t max_values) {
  const py::buffer_info buffer = document.request();
  const std::string_view text = text_of(buffer);
  const Outline result =
      run(text.size(), [&] { return make_outline(text, marker, {max_bytes, max_values}); });
  py::list ranges;
  for (const std::string_view array : result.arrays) {
    const size_t start = array.data() - text.data();
    ranges.append(py::make_tuple(start, start + array.size()));
  }
  return py::make_tuple(py::bytes(result.text), ranges);
}

py::list integers(const py::buffer& array, std::string_view type_name, int64_t lowest,
                  int64_t highest, const py::buffer& out) {
  const py::buffer_info source = array.request();
  const py::buffer_info target = out.request(/*writable=*/true);
  const std::string_view text = text_of(source);
  const std::span<int64_t> values = elements<int64_t>(target);
  const IntegerType type{type_name, lowest, highest};
  return to_list(run(text.size(), [&] { return read_integers(text, type, values); }));
}

py::list floats(const py::buffer& array, std::string_view type_name, const py::buffer& out) {
  const py::buffer_info source = array.request();
  const py::buffer_info target = out.request(/*writable=*/true);
  const std::string_view text = text_of(source);
  const std::span<double> values = elements<double>(target);
  return to_list(run(text.size(), [&] { return read_floats(text, type_name, values); }));
}

template <class T>
py::bytes write_as(const py::buffer_info& buffer) {
  const std::span<const T> values = elements<const T>(buffer);
  return run(values.size_bytes(), [&] { return write_values(values); });
}

py::bytes write(const py::buffer& values) {
  const py::buffer_info buffer = values.request();
  if (buffer.item_type_is_equivalent_to<bool>()) return write_as<bool>(buffer);
  if (buffer.item_type_is_equivalent_to<int64_t>()) return write_as<int64_t>(buffer);
  return write_as<double>(buffer);
}

}  // namespace

void add_functions(py::module_& module) {
  module.def("json_outline", &outline);
  module.def("json_read_integers", &integers);
  module.def("json_read_floats", &floats);
  module.def("json_write", &write);
}

}  // namespace pyinterp::json
