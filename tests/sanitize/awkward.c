/* awkward: more of the bugs that faulty.c has, in forms that it lacks. A test fixture. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <pthread.h>
#include <stdint.h>

/* (address, count, width): sums `count` integers of `width` bytes, one at a time. */
static PyObject *
sum_items(PyObject *module, PyObject *args)
{
    unsigned long long address, total = 0;
    Py_ssize_t count, width;
    if (!PyArg_ParseTuple(args, "Knn", &address, &count, &width))
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < count; i++) {
        if (width == 8)
            total += ((volatile uint64_t *)address)[i];
        else if (width == 4)
            total += ((volatile uint32_t *)address)[i];
        else
            total += ((volatile uint8_t *)address)[i];
    }
    Py_END_ALLOW_THREADS
    return PyLong_FromUnsignedLongLong(total);
}

/* (address): writes one byte. */
static PyObject *
poke(PyObject *module, PyObject *address)
{
    *(volatile char *)PyLong_AsVoidPtr(address) = 1;
    Py_RETURN_NONE;
}

static void *
drop(void *object)
{
    Py_DecRef(object);
    return NULL;
}

/* (factory): has a native thread drop a new object, and waits for it with the GIL held. */
static PyObject *
drop_while_joining(PyObject *module, PyObject *factory)
{
    pthread_t thread;
    PyObject *object = PyObject_CallNoArgs(factory);
    if (object == NULL)
        return NULL;
    if (pthread_create(&thread, NULL, drop, object) == 0)
        pthread_join(thread, NULL);
    Py_RETURN_NONE;
}

/* (callback, is_fixed): forgets its scratch memory when the callback raises. */
static PyObject *
with_scratch(PyObject *module, PyObject *args)
{
    PyObject *callback;
    int is_fixed;
    if (!PyArg_ParseTuple(args, "Op", &callback, &is_fixed))
        return NULL;
    void *volatile scratch = malloc(5000);
    if (scratch == NULL)
        return PyErr_NoMemory();
    PyObject *result = PyObject_CallNoArgs(callback);
    if (result != NULL || is_fixed)
        free(scratch);
    return result;
}

/* (): writes to memory from malloc without checking for NULL. */
static PyObject *
trust_malloc(PyObject *module, PyObject *unused)
{
    volatile char *scratch = malloc(100);
    scratch[0] = 1;
    free((void *)scratch);
    Py_RETURN_NONE;
}

/* (): returns NULL without an exception when malloc fails. */
static PyObject *
fail_silently(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    void *volatile scratch = malloc(100);
    if (scratch == NULL)
        return NULL;
    free(scratch);
    Py_RETURN_NONE;
}

/* (factory): never releases what the factory returns. */
static PyObject *
forget_result(PyObject *module, PyObject *factory)
{
    return PyObject_CallNoArgs(factory) == NULL ? NULL : Py_NewRef(Py_None);
}

/* (iterable, is_fixed): forgets its iterator when a step raises. */
static PyObject *
drain(PyObject *module, PyObject *args)
{
    PyObject *iterable, *item;
    int is_fixed;
    if (!PyArg_ParseTuple(args, "Op", &iterable, &is_fixed))
        return NULL;
    PyObject *iterator = PyObject_GetIter(iterable);
    if (iterator == NULL)
        return NULL;
    while ((item = PyIter_Next(iterator)) != NULL)
        Py_DECREF(item);
    if (!PyErr_Occurred() || is_fixed)
        Py_DECREF(iterator);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    {"sum_items", sum_items, METH_VARARGS},
    {"poke", poke, METH_O},
    {"drop_while_joining", drop_while_joining, METH_O},
    {"with_scratch", with_scratch, METH_VARARGS},
    {"trust_malloc", trust_malloc, METH_NOARGS},
    {"fail_silently", (PyCFunction)fail_silently, METH_FASTCALL},
    {"forget_result", forget_result, METH_O},
    {"drain", drain, METH_VARARGS},
    {NULL},
};

static struct PyModuleDef module_def = {
    PyModuleDef_HEAD_INIT,
    .m_name = "awkward",
    .m_size = -1,
    .m_methods = methods,
};

PyMODINIT_FUNC
PyInit_awkward(void)
{
    return PyModule_Create(&module_def);
}
