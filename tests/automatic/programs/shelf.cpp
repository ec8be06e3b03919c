// A CPU extension that keeps tensors, and makes others outside the dispatcher's sight.
#include <ATen/ops/ones.h>
#include <torch/csrc/utils/pybind.h>
#include <torch/custom_class.h>
#include <torch/library.h>

namespace py = pybind11;

struct Shelf : torch::CustomClassHolder {
    at::Tensor kept;

    explicit Shelf(at::Tensor tensor)
    {
        put(tensor);
    }
    void put(at::Tensor tensor)
    {
        kept = tensor.add(1);
    }
    at::Tensor get()
    {
        return kept.mul(2);
    }
};

struct Animal {
    virtual ~Animal() = default;
    virtual int legs()
    {
        return 4;
    }
};

struct AnyAnimal : Animal {
    int legs() override
    {
        PYBIND11_OVERRIDE(int, Animal, legs);
    }
};

static at::Tensor twice(at::Tensor tensor)
{
    return tensor.mul(2);
}

TORCH_LIBRARY(shelf, library)
{
    library.def("twice", twice);
    library.class_<Shelf>("Shelf")
        .def(torch::init<at::Tensor>())
        .def("put", &Shelf::put)
        .def("get", &Shelf::get);
}

PYBIND11_MODULE(shelf, module)
{
    module.def_submodule("inner").def("first",
                                      [](std::vector<at::Tensor> all) { return all[0].mul(2); });
    module.def("ones", [] { return at::ones({2}, at::kCUDA); });
    py::class_<Shelf>(module, "Shelf")
        .def(py::init<at::Tensor>())
        .def("put", &Shelf::put)
        .def("get", &Shelf::get)
        .def_static("twice", twice)
        .def_readwrite("kept", &Shelf::kept);
    py::class_<Animal, AnyAnimal>(module, "Animal").def(py::init<>()).def("legs", &Animal::legs);
}
