"""%%inplace within models: autograd itself decides which writes are bad, and advice is applied."""

import random
import re

import pytest
from inplace.blocks import GPT2, RESNET, define, follow

torch = pytest.importorskip("torch")

FORWARD = "loss = model(x).square().mean()\n"
BACKWARD = FORWARD + "loss.backward()\n"
MODELS = pytest.mark.parametrize("source", [RESNET, GPT2], ids=["ResNet", "GPT-2"])


def results(source):
    namespace = define(source)
    exec(BACKWARD, namespace)
    return [namespace["loss"], *(each.grad for each in namespace["model"].parameters())]


def plantings(source, write):
    """The source with a write to each local after each later line, and that write's number."""
    lines = source.split("\n")
    first = next(index for index, line in enumerate(lines) if "def forward" in line)
    names = re.findall(r"self, (\w+)", lines[first])
    for index in range(first + 1, lines.index("", first) - 1):
        names += re.findall(r"^ +(\w+) =", lines[index])
        for name in dict.fromkeys(names):
            planted = [*lines[: index + 1], " " * 8 + write.format(name), *lines[index + 1 :]]
            yield "\n".join(planted), index + 2


@MODELS
@pytest.mark.parametrize(
    ("write", "most"),
    [
        ("{} += 1", 20),
        *(
            pytest.param(each, None, marks=pytest.mark.slow)
            for each in ("{} += 1", "{}[0].mul_(2)")
        ),
    ],
)
def test_exactly_the_writes_that_break_backward_are_found(source, write, most):
    outcomes, everywhere = [], list(plantings(source, write))
    random.Random(0).shuffle(everywhere)
    for planted, line in everywhere[:most]:
        namespace = define(planted)
        report, _ = follow(FORWARD, namespace)
        try:
            namespace["loss"].backward()
            is_bad = False
        except RuntimeError:
            is_bad = True
        assert [each.site.line for each in report.spoiled] == [line] * is_bad, planted
        outcomes.append(is_bad)
    print(f"{sum(outcomes)} of {len(outcomes)} planted writes break backward()")
    assert min(outcomes.count(True), outcomes.count(False)) >= 3


@MODELS
def test_clean_training_is_silent_and_unchanged(source):
    cell = f"optimizer = torch.optim.AdamW(model.parameters())\nfor _ in range(2):\n {FORWARD}"
    cell += " loss.backward()\n nn.utils.clip_grad_norm_(model.parameters(), 1)\n optimizer.step()"
    followed = define(source)
    report, _ = follow(cell, followed)
    plain = define(source)
    exec(cell, plain)
    assert report.spoiled == ()
    assert not any("stopped early" in note for note in report.notes)
    assert all(map(torch.equal, followed["model"].parameters(), plain["model"].parameters()))
    assert torch._C._len_torch_function_stack() == 0


def applied(source, rewrites):
    lines = source.split("\n")
    for each in rewrites:
        line = lines[each.site.line - 1]
        assert each.source in line
        if each.is_setting:
            lines[each.site.line - 1] = f"{' ' * 8}{each.rewrite}; {line.strip()}"
        else:
            lines[each.site.line - 1] = line.replace(each.source, each.rewrite)
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (RESNET, {"self.first[2].inplace = True", "out += x", "self.relu.inplace = True"}),
        (GPT2, {"(q @ k.mT).div_(math.sqrt(16))", "scores.masked_fill_(self.future, -1e9)"}),
    ],
    ids=["ResNet", "GPT-2"],
)
def test_each_rewrite_gives_identical_outputs_and_gradients(source, expected):
    report, _ = follow(BACKWARD, define(source))
    assert {each.rewrite for each in report.rewrites} >= expected
    truth = results(source)
    for rewrite in report.rewrites:
        assert all(map(torch.equal, results(applied(source, [rewrite])), truth)), rewrite
    # Applying each in turn, and asking again, covers them in combination.
    while report.rewrites:
        source = applied(source, report.rewrites[:1])
        report, _ = follow(BACKWARD, define(source))
        assert (report.spoiled, all(map(torch.equal, results(source), truth))) == ((), True)


SMALL = """
import torch.utils.checkpoint
w, kept = torch.ones(64, 64, requires_grad=True), []
class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        ctx.save_for_backward(v)
        return v * 2
    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2 + 0 * ctx.saved_tensors[0]
def f(given):
    h = given * 3
    {}
    return y.sum()
"""


@pytest.mark.parametrize(
    ("body", "rewrite"),
    [
        ("y = h + 1", "h.add_(1)"),
        ("y = given + h", "h.add_(given)"),
        ("y = 2 * h", "h.mul_(2)"),
        ("y = F.relu(h)", "h.relu_()"),
        ("y = h + 1; y = y * h", None),
        ("y = h + 1; kept.append(h)", None),
        ("y = h + 1; y = y + h.T[0] + h", None),
        ("s = h.sin(); y = h + 1; y = y * s", None),
        ("n = h.detach().numpy(); y = h + 1; n.sum()", None),
        ("y = h + 1; y.register_hook(lambda g: g * h.detach())", None),
        ("s = Twice.apply(h); y = h + 1; y = y * s", None),
        ("y = h + h.T", None),
        ("y = h + given.double()[None]", None),
        ("y = 1 - h", None),
        ("y = F.silu(h)", None),
        ("y = torch.utils.checkpoint.checkpoint(lambda v: v + 1, h, use_reentrant=False)", None),
        ("y = torch.utils.checkpoint.checkpoint(lambda v: v + 1, h, use_reentrant=True)", None),
    ],
)
def test_an_operand_that_is_still_needed_is_left_alone(body, rewrite):
    report, _ = follow("f(w + 0).backward()", define(SMALL.format(body)))
    found = [each.rewrite for each in report.rewrites if each.rewrite.startswith(("h.", "v."))]
    assert found == ([rewrite] if rewrite else [])
    assert not any(each.rewrite.startswith("given") for each in report.rewrites)


@pytest.mark.parametrize(
    ("body", "saved_by"),
    [
        ("y = h.exp(); y += 1", "ExpBackward0"),
        ("y = h.sin(); h[0] = 0", "SinBackward0"),
        ("y = h.sin(); F.relu(h, inplace=True)", "SinBackward0"),
        ("y = Twice.apply(h); h += 1", "TwiceBackward"),
        ("y = h.view(-1); y.relu_(); y += 1", "relu_"),
    ],
)
def test_the_report_comes_before_the_error_and_its_fix_works(body, saved_by):
    report, error = follow("f(w).backward()", define(SMALL.format(body)))
    (spoiled,) = report.spoiled
    assert "modified by an inplace operation" in str(error)
    assert (spoiled.saved_by, spoiled.raises, spoiled.was_reached) == (saved_by, True, True)
    assert spoiled.site.function == "f"
    if spoiled.fix:
        fixed = SMALL.format(body.replace(spoiled.source, spoiled.fix))
        assert follow("f(w).backward()", define(fixed))[1] is None


def test_a_write_through_data_is_silently_wrong():
    namespace = define(SMALL.format("y = h.sin(); h.data[1:] += 1; y = y + h[:1].cos()"))
    report, error = follow("f(w).backward()", namespace)
    assert [(each.saved_by, each.raises) for each in report.spoiled] == [("SinBackward0", False)]
    assert (error, torch.equal(*namespace["w"].grad[1:3]), namespace["w"].grad[1, 0] > 0) == (
        None,
        True,
        False,
    )


def test_a_copy_is_no_fix_for_an_update():
    cell = "y = w.sin().sum()\nwith torch.no_grad():\n w -= 1"
    (spoiled,) = follow(cell, define(SMALL.format("")))[0].spoiled
    assert (spoiled.source, spoiled.was_reached, spoiled.fix) == ("w -= 1", False, None)


def test_a_branch_that_backward_never_takes_is_no_harm():
    report, error = follow("f(w).backward()", define(SMALL.format("s = h.sin(); h += 1; y = h")))
    assert (report.spoiled, error) == ((), None)


@pytest.mark.slow
def test_a_deep_graph_can_be_freed():
    namespace = define("w = torch.ones(1, requires_grad=True)")
    follow("def deep(h):\n for _ in range(60_000): h = h.sin()\n return h\ny = deep(w)", namespace)
    assert namespace.pop("y").requires_grad


def test_in_a_kernel_with_a_step_before_backward(notebook):
    notebook.run("""
        import torch
        model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 1))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        model(torch.ones(3)).backward()
    """)
    output = notebook.attempt("%%inplace\ny = model(torch.ones(3))\noptimizer.step()\ny.backward()")
    cell = f"In[{output.count}]"
    assert output.text.startswith(f"{cell} line 3: `optimizer.step()` overwrites a value that")
    assert f"saved at {cell} line 2, so backward() raises" in output.text
    assert output.error.startswith("RuntimeError")
