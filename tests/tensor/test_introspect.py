import gc
import pickle
import sys
import weakref

import numpy as np
import pytest

from tensorscope import Buffer, RefCounted, Tensor, record_history
from tensorscope._native.tensor import introspect


def test_each_kind_of_buffer():
    root, owner = Buffer(16), np.zeros(2)
    address = np.asarray(root).ctypes.data
    assert introspect.buffer_facts(root) == (address, 16, True, True, None, None, None)
    assert introspect.buffer_facts(root.slice(4, 2))[:5] == (address + 4, 2, True, True, root)
    assert introspect.buffer_facts(Buffer.wrap(owner)).owner is owner
    wrapped = Buffer.wrap(owner.__dlpack__())
    managed = introspect.buffer_facts(wrapped).dlpack
    assert (managed.manager_ctx, managed.versioned) == (id(owner), False)
    assert introspect.dlpack_export(managed.manager_ctx, managed.deleter) is None
    root.decref()
    assert not introspect.buffer_facts(root).alive


def test_each_kind_of_handle():
    owner = Tensor.zeros((2, 3), "int8")
    borrow, buffer = owner.borrow(), owner.buffer
    for handle, role in [(owner, "owning"), (borrow, "borrowed")]:
        facts = introspect.handle_facts(handle)
        assert (facts.role, facts.buffer, facts.description) == (role, buffer, "int8[2, 3]")
    assert not {id(owner), id(buffer)} & set(map(id, gc.get_referents(borrow)))
    owner.release()
    assert {introspect.handle_facts(handle).role for handle in (owner, borrow)} == {"released"}


def test_exports_lead_to_their_buffer():
    tensor = Tensor.zeros(2, "int8")
    assert introspect.exported_buffer(memoryview(tensor).obj) is tensor.buffer
    consumer = Tensor.wrap(tensor.__dlpack__(max_version=(1, 0)))
    managed = introspect.buffer_facts(consumer.buffer).dlpack
    export = introspect.dlpack_export(managed.manager_ctx, managed.deleter)
    assert introspect.exported_buffer(export) is tensor.buffer
    assert introspect.self_references(export) == 1
    consumer.release()
    assert (introspect.exported_buffer(export), introspect.self_references(export)) == (None, 0)


def test_every_python_reference_to_a_buffer_is_accounted_for():
    def unexplained(weak):
        visible = sum(
            referent is weak()
            for referrer in gc.get_referrers(weak())
            for referent in gc.get_referents(referrer)
        )
        return sys.getrefcount(weak()) - 1 - visible - introspect.self_references(weak())

    tensor = Tensor.zeros(8, "uint8")
    weak = weakref.ref(tensor.buffer)
    holders = [tensor.borrow(), np.asarray(tensor), tensor.__dlpack__(), weak().slice(0, 1)]
    weak().incref()
    assert unexplained(weak) == 0
    del holders, tensor
    assert (introspect.self_references(weak()), unexplained(weak)) == (1, 0)
    weak().decref()
    assert weak() is None


@pytest.mark.parametrize("through", [lambda owner: owner, memoryview, pickle.PickleBuffer])
def test_the_collector_sees_each_reference_to_a_foreign_owner_once(through):
    owner = bytearray(8)
    before = sys.getrefcount(owner)
    reached = [Buffer.wrap(through(owner))]
    for each in reached:
        reached += [other for other in gc.get_referents(each) if not isinstance(other, type)]
    assert sum(each is owner for each in reached) == 1
    del reached[1:], each
    assert sys.getrefcount(owner) == before + 1
    reached.clear()
    assert sys.getrefcount(owner) == before


def test_an_unmatched_incref_is_traced_past_balanced_ones():
    counted = RefCounted()

    def leak():
        counted.incref()

    counted.incref()
    leak()
    leak()
    counted.decref()
    site = (__file__, leak.__code__.co_firstlineno + 1, "leak")
    assert introspect.unmatched_increfs(counted) == {site: 2}
    counted.decref()
    counted.decref()
    assert introspect.unmatched_increfs(counted) == {}


def test_a_native_incref_has_a_site_only_in_history(client):
    counted = RefCounted()
    client.take(counted)
    with record_history():
        client.take(counted)
        site = (__file__, sys._getframe().f_lineno - 1, sys._getframe().f_code.co_name)
        client.take(counted)
        client.give_back(counted)
    assert introspect.unmatched_increfs(counted) == {site: 1, None: 1}
    client.give_back(counted)
    client.give_back(counted)


def test_looking_runs_no_subclass_code_and_leaves_no_trace():
    touched = []

    class Nosy(Buffer):
        def __getattribute__(self, name):
            touched.append(name)
            return super().__getattribute__(name)

    buffer = Nosy(8)
    with record_history():
        introspect.buffer_facts(buffer)
        introspect.unmatched_increfs(buffer)
        introspect.self_references(buffer)
    assert (introspect.counters(buffer), introspect.history(buffer)) == ((1, 0, 0, 0, 0), ())
    assert touched == []
