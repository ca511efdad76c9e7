"""Code that a later backward() runs may read the target through a global."""

import sys
import types

import pytest

import tensorscope as ts

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore")

START = """
import functools, torch
from torch.utils.checkpoint import checkpoint
w, x, other = torch.ones(3, requires_grad=True), torch.ones(3), torch.ones(3)
def scaled(a): return a * x
def block(a): return sum(scaled(each).sin() for each in [a])
class Layer(torch.nn.Module):
    def forward(self, a): return block(a)
class Scale(torch.autograd.Function):
    forward = staticmethod(lambda context, a: a * other)
    backward = staticmethod(lambda context, gradient: gradient * x)
"""


def gradient(run, source, statement):
    """The answer, and the gradient after really writing."""
    namespace = run(START + source)
    answer = ts.inplace(statement, namespace=namespace)
    run(f"{statement}; loss.backward()")
    return answer, namespace["w"].grad.tolist()


@pytest.mark.parametrize(
    "source",
    [
        "loss = checkpoint(lambda a: (a * x).sin(), w, use_reentrant=False).sum()",
        "loss = checkpoint(block, w, use_reentrant=True).sum()",
        "loss = checkpoint(functools.partial(Layer()), w, use_reentrant=False).sum()",
        "h = w * 1; h.register_hook(scaled); loss = h.sum(); del h",
        "w.register_hook(scaled); loss = w.sum()",
        "loss = w.sum(); loss.grad_fn.register_hook(lambda into, _: (into[0] * x,))",
        "loss = Scale.apply(w).sum()",
        "with torch.autograd.graph.saved_tensors_hooks(torch.clone, scaled): loss = w.sin().sum()",
    ],
)
def test_a_global_that_backward_reads_is_shared(run, source):
    unrelated, expected = gradient(run, source, "other.mul_(2)")
    assert unrelated.verdict == "safe", str(unrelated)
    answer, found = gradient(run, source, "x.mul_(2)")
    assert (answer.verdict, [each.holder.name for each in answer.affected]) == ("shared", ["loss"])
    assert answer.reasons[0].endswith("runs code that names `x`")
    assert found != expected
    assert answer.fix is None  # the code would find a copy under the same name


CLOSURES = """
def closures():
    scale = torch.ones(3)
    def step(gradient=None):
        if gradient is not None:
            return gradient * scale
        answer = ts.inplace("scale.mul_(2)")
        scale.mul_(2)
        return answer
    return step, lambda gradient: gradient * scale
"""


@pytest.mark.parametrize("hook", [0, 1], ids=["the writer itself", "another function"])
def test_a_nonlocal_that_backward_reads_is_shared(hook):
    names = {"torch": torch, "ts": ts}
    exec(CLOSURES, names)
    functions = names["closures"]()
    step, weight = functions[0], torch.ones(3, requires_grad=True)
    loss = weight.sum()
    loss.grad_fn.register_hook(lambda into, _, read=functions[hook]: (read(into[0]),))
    del functions
    assert step().verdict == "shared"
    loss.backward()
    assert weight.grad.tolist() == [2, 2, 2]


def test_a_global_of_the_users_module(run, monkeypatch):
    module = types.ModuleType("users_model")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec("import torch; mask = torch.ones(3)\ndef block(a): return (a * mask).sin()", vars(module))
    source = "import users_model as m\n"
    source += "loss = checkpoint(lambda a: m.block(a), w, use_reentrant=False).sum()"
    _, expected = gradient(run, source, "other.mul_(2)")
    answer, found = gradient(run, source, "m.mask.mul_(2)")
    assert (answer.verdict, found != expected) == ("shared", True)


@pytest.mark.parametrize("is_reentrant", [True, False])
def test_a_checkpoint_that_has_run_reads_nothing(run, is_reentrant):
    namespace = run(f"{START}loss = checkpoint(block, w, use_reentrant={is_reentrant}).sum()")
    run("loss.backward()")
    assert ts.inplace("x.mul_(2)", namespace=namespace).verdict == "safe"
    with pytest.raises(RuntimeError):
        run("loss.backward()")
