"""A Tensor's operators and ufuncs. NumPy computes; this chooses where the result goes."""

from .dtypes cimport DType

from tensorscope.errors import Error, UsageError

from .errors import WrongTypeError


cdef class Arithmetic:
    """The base of Tensor, which it uses only through the public methods."""

    def __array_ufunc__(self, ufunc, method, *operands, **options):
        outputs = options.get("out", ())
        donors = [
            operand
            for operand in operands
            if is_donated(operand) and not any([operand is output for output in outputs])
        ]
        try:
            if method == "__call__" and is_elementwise(ufunc, operands, options):
                return compute_tensor(type(self), ufunc, operands, options, donors)
            return leave_to_numpy(ufunc, method, operands, options)
        except (TypeError, ValueError, OverflowError) as error:
            raise translated(error, ufunc.__name__) from None
        finally:
            for donor in donors:
                donor.release()

    def __array__(self, dtype=None, copy=None):
        # NumPy hides the buffer protocol's errors and then calls this, which lets them through.
        import numpy

        view = memoryview(self)
        return numpy.array(view, dtype) if copy else numpy.asarray(view, dtype)

    def __bool__(self):
        return bool(only_element(self))

    def __int__(self):
        return int(only_element(self))

    def __float__(self):
        return float(only_element(self))

    def __complex__(self):
        return complex(only_element(self))

    def __neg__(self):
        return apply("negative", (self,))

    def __pos__(self):
        return apply("positive", (self,))

    def __abs__(self):
        return apply("absolute", (self,))

    def __invert__(self):
        return apply("invert", (self,))

    def __add__(self, other):
        return apply("add", (self, other))

    def __radd__(self, other):
        return apply("add", (other, self))

    def __iadd__(self, other):
        return apply("add", (self, other), out=self)

    def __sub__(self, other):
        return apply("subtract", (self, other))

    def __rsub__(self, other):
        return apply("subtract", (other, self))

    def __isub__(self, other):
        return apply("subtract", (self, other), out=self)

    def __mul__(self, other):
        return apply("multiply", (self, other))

    def __rmul__(self, other):
        return apply("multiply", (other, self))

    def __imul__(self, other):
        return apply("multiply", (self, other), out=self)

    def __truediv__(self, other):
        return apply("true_divide", (self, other))

    def __rtruediv__(self, other):
        return apply("true_divide", (other, self))

    def __itruediv__(self, other):
        return apply("true_divide", (self, other), out=self)

    def __floordiv__(self, other):
        return apply("floor_divide", (self, other))

    def __rfloordiv__(self, other):
        return apply("floor_divide", (other, self))

    def __ifloordiv__(self, other):
        return apply("floor_divide", (self, other), out=self)

    def __mod__(self, other):
        return apply("remainder", (self, other))

    def __rmod__(self, other):
        return apply("remainder", (other, self))

    def __imod__(self, other):
        return apply("remainder", (self, other), out=self)

    def __pow__(self, other, modulus=None):
        return apply("power", (self, other)) if modulus is None else NotImplemented

    def __rpow__(self, other, modulus=None):
        return apply("power", (other, self)) if modulus is None else NotImplemented

    def __ipow__(self, other):
        return apply("power", (self, other), out=self)

    def __and__(self, other):
        return apply("bitwise_and", (self, other))

    def __rand__(self, other):
        return apply("bitwise_and", (other, self))

    def __iand__(self, other):
        return apply("bitwise_and", (self, other), out=self)

    def __or__(self, other):
        return apply("bitwise_or", (self, other))

    def __ror__(self, other):
        return apply("bitwise_or", (other, self))

    def __ior__(self, other):
        return apply("bitwise_or", (self, other), out=self)

    def __xor__(self, other):
        return apply("bitwise_xor", (self, other))

    def __rxor__(self, other):
        return apply("bitwise_xor", (other, self))

    def __ixor__(self, other):
        return apply("bitwise_xor", (self, other), out=self)

    def __lshift__(self, other):
        return apply("left_shift", (self, other))

    def __rlshift__(self, other):
        return apply("left_shift", (other, self))

    def __ilshift__(self, other):
        return apply("left_shift", (self, other), out=self)

    def __rshift__(self, other):
        return apply("right_shift", (self, other))

    def __rrshift__(self, other):
        return apply("right_shift", (other, self))

    def __irshift__(self, other):
        return apply("right_shift", (self, other), out=self)


cdef int assign(Arithmetic target, object value) except -1:
    """Broadcast a value into a tensor, as NumPy's `target[...] = value` does."""
    require_writable(target)
    try:
        as_array(target)[...] = as_array(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise translated(error, "assignment") from None
    return 0


cdef object apply(str name, tuple operands, Arithmetic out=None):
    import numpy

    for operand in operands:
        if getattr(type(operand), "__array_ufunc__", True) is None:  # It opts out of ufuncs.
            return NotImplemented
    ufunc = getattr(numpy, name)
    return ufunc(*operands) if out is None else ufunc(*operands, out=out)


cdef bint is_donated(object operand) noexcept:
    return isinstance(operand, Arithmetic) and (<Arithmetic>operand)._donated


cdef bint is_elementwise(object ufunc, tuple operands, dict options) except -1:
    """Whether the result is one new array of plain numbers, with the operands' shape."""
    import numpy

    if ufunc.nout != 1 or ufunc.signature is not None or options.keys() - {"dtype", "casting"}:
        return False
    # An array of any other class, masked or labelled, decides its own result.
    return all([
        isinstance(operand, (Arithmetic, numpy.generic))
        or type(operand) is numpy.ndarray
        or not hasattr(operand, "__array_ufunc__")
        for operand in operands
    ])


cdef object compute_tensor(type tensor, object ufunc, tuple operands, dict options, list donors):
    import numpy

    # An export is an owner too, so the output is chosen before any operand becomes an array.
    # Empty stand-ins let NumPy apply its own promotion rules meanwhile.
    shapes, stand_ins = [], []
    for operand in operands:
        if isinstance(operand, Arithmetic):
            shapes.append(operand.shape)
            stand_ins.append(numpy.empty(0, numpy_dtype(operand)))
        else:
            array = numpy.asarray(operand)
            shapes.append(array.shape)
            stand_ins.append(numpy.empty(0, array.dtype) if array.ndim else operand)
    result = tensor.forward_or_allocate(
        donors, numpy.broadcast_shapes(*shapes), ufunc(*stand_ins, **options).dtype
    )
    ufunc(*[as_array(operand) for operand in operands], out=as_array(result), **options)
    return result


cdef object leave_to_numpy(object ufunc, str method, tuple operands, dict options):
    """Reductions, explicit outputs and the like, computed on arrays that share the memory."""
    outputs = options.get("out", ())
    for target in operands[:1] if method == "at" else outputs:
        if isinstance(target, Arithmetic):
            require_writable(target)
    options = {name: as_array(value) for name, value in options.items()}
    if outputs:
        options["out"] = tuple([as_array(output) for output in outputs])
    results = getattr(ufunc, method)(*[as_array(operand) for operand in operands], **options)
    if len(outputs) > 1:
        return tuple([new if given is None else given for given, new in zip(outputs, results)])
    return outputs[0] if outputs else results


cdef object as_array(object value):
    return value.__array__() if isinstance(value, Arithmetic) else value


cdef object numpy_dtype(object tensor):
    dtype = tensor.dtype
    if isinstance(dtype, DType):
        raise WrongTypeError(f"NumPy cannot compute with {dtype}: use torch.from_dlpack(t)")
    return dtype


cdef object only_element(object tensor):
    if tensor.size != 1:
        raise UsageError(f"a Tensor of {tensor.size} elements is not one number")
    return as_array(tensor).item()


cdef int require_writable(object tensor) except -1:
    if tensor.readonly:
        raise UsageError("cannot write to read-only memory")
    return 0


cdef object translated(object error, str operation):
    if isinstance(error, Error):
        return error
    kind = WrongTypeError if isinstance(error, TypeError) else UsageError
    return kind(f"{operation}: {error}")
