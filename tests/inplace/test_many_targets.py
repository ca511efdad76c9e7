"""An optimizer's step and its like, each checked by making the call."""

import pytest
from inplace import really

import tensorscope as ts
from tensorscope._native.heap.standstill import Standstill
from tensorscope.capture.scope import Scope
from tensorscope.capture.writes.statement import understand

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore")

TRAINED = """
import torch
from torch import nn
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
weights = {name: each + 1 for name, each in model.state_dict().items()}
forward = lambda: model(torch.randn(5, 3)).square().sum()
forward().backward(); optimizer.step()
"""
OWNERS = {"model", "optimizer", "scheduler", "p"}
LOOP = "for p in model.parameters():"


@pytest.mark.parametrize(
    ("source", "statement", "verdict", "affected"),
    [
        ("", "optimizer.step()", "safe", set()),
        ("loss = forward()", "optimizer.step()", "shared", {"loss"}),
        ("best = model.state_dict()", "optimizer.step()", "shared", {"best"}),
        (
            "kept = [*optimizer.state_dict()['state'].values()]",
            "optimizer.step()",
            "shared",
            {"kept"},
        ),
        ("kept = model[0].weight.grad", "optimizer.zero_grad()", "safe", set()),
        ("kept = model[0].weight.grad", "model.zero_grad(False)", "shared", {"kept"}),
        ("loss = forward()", "nn.utils.clip_grad_norm_(model.parameters(), 1e-3)", "safe", set()),
        ("", "model.load_state_dict(weights)", "safe", set()),
        ("mean = model[1].running_mean", "model.load_state_dict(weights)", "shared", {"mean"}),
        ("loss = forward()", "nn.init.normal_(model[2].weight)", "shared", {"loss"}),
        ("p = model[0].weight", "p.grad *= 2", "safe", set()),
        ("p = model[0].weight", "p.data -= 0.1", "safe", set()),
        ("", f"{LOOP} p.data.mul_(0.9)", "safe", set()),
        ("before = [*model.parameters()]", "optimizer.step()", "shared", {"before"}),
        (f"{LOOP} pass", f"{LOOP} p.data.mul_(0.9)", "safe", set()),
        (
            "",
            "for _g in optimizer.param_groups:\n for p in _g['params']: p.data.zero_()",
            "safe",
            set(),
        ),
        ("", f"{LOOP} p.mul_(0.9)", "forbidden", set()),
        ("loss = forward()", f"with torch.no_grad():\n {LOOP} p -= p.grad", "shared", {"loss"}),
        (
            "model[2].zero_grad(); kept = model[0].bias.grad",
            f"{LOOP}\n if p.grad is None: continue\n p.grad.add_(1)",
            "shared",
            {"kept"},
        ),
        (
            "kept = model[0].bias.data",
            "for _n, p in model.named_parameters():\n if 'bias' not in _n: p.data.zero_()",
            "safe",
            set(),
        ),
    ],
)
def test_everyone_affected_is_named(run, source, statement, verdict, affected):
    namespace = run(TRAINED + source)
    answer = ts.inplace(statement, namespace=namespace)
    assert answer.verdict == verdict, str(answer)
    assert {each.holder.name for each in answer.affected} == affected
    raised, changed = really.write(namespace, statement)
    assert (raised, changed - OWNERS) == (verdict == "forbidden", affected)


def test_tied_weights_matter_only_across_models(run):
    source = "model[2].extra = model[0].weight"
    assert ts.inplace("optimizer.step()", namespace=run(TRAINED + source)).verdict == "safe"
    namespace = run("teacher = nn.Linear(3, 4); teacher.weight = model[0].weight")
    affected = ts.inplace("optimizer.step()", namespace=namespace).affected
    assert "teacher.weight" in [each.expression for each in affected]


@pytest.mark.parametrize(
    "statement",
    [
        "o.step()",
        "with torch.no_grad():\n for t in (w, b):\n  t -= t.grad\n  t.grad.zero_()",
        "d = (w.grad.sqrt() / 2).add_(1)",
    ],
)
def test_parameters_without_a_model(run, statement):
    namespace = run("""
        import torch
        w, b = (torch.ones(2, requires_grad=True) for _ in range(2))
        o = torch.optim.SGD([w, b], 0.1)
        (w * b).sum().backward()
    """)
    answer = ts.inplace(statement, namespace=namespace)
    assert answer.verdict == "safe", str(answer)


def test_a_checkpoint_reads_the_weights_again(run):
    source = (
        "loss = torch.utils.checkpoint.checkpoint(model[0], torch.ones(3), use_reentrant=False)"
    )
    namespace = run(f"{TRAINED}import torch.utils.checkpoint\n{source}")
    assert ts.inplace("optimizer.step()", namespace=namespace).verdict == "shared"


def test_a_graph_in_the_list_that_a_loop_writes_to(run):
    source = "import torch; w = torch.ones(2).requires_grad_(); d = [w + 1]; d.append(d[0].sin())"
    namespace, statement = run(source), "for t in d: t.data += 1"
    assert ts.inplace(statement, namespace=namespace).verdict == "shared"


def test_a_loops_target_may_have_a_graph_of_its_own(run):
    namespace = run("import torch; x = torch.ones(2, requires_grad=True).exp()")
    assert ts.inplace("for t in [x]: t += 1", namespace=namespace).verdict == "shared"
    assert really.gradients(run("x += 1")["x"]) == "raises"


def test_a_field_that_is_stored_twice_is_one_target(run):
    namespace = run("""
        import collections, torch
        class Output(collections.OrderedDict): pass
        out = Output(logits=torch.ones(2, 3)); out.logits = out["logits"]
    """)
    assert ts.inplace("out.logits[:, -1] /= 0.7", namespace=namespace).verdict == "safe"


def verdicts(statement, namespace):
    """Those of the library's own reasons, which need no walk of the heap."""
    with Standstill():
        plan = understand(statement, Scope(namespace, namespace, {})).plan
    return {reason.verdict for reason in plan.reasons}


@pytest.mark.parametrize(
    ("source", "statement"),
    [
        ("", "optimizer.step(forward)"),
        ("optimizer.register_step_post_hook(print)", "optimizer.step()"),
        ("class Mine(torch.optim.SGD):\n step = print\no = Mine(model.parameters())", "o.step()"),
        ("", "optimizer.zero_grad(*[forward()])"),
        ("", "model.apply(print)"),
        ("", "model.half()"),
        ("loss = forward()", "loss.backward()"),
        ("", "nn.utils.clip_grad_norm_(iter(model.parameters()), 1)"),
        ("", f"{LOOP}\n q = p.grad\n q.zero_()"),
        ("", f"{LOOP} forward()"),
    ],
)
def test_a_call_that_may_write_is_unknown(run, source, statement):
    assert verdicts(statement, run(TRAINED + source)) == {"unknown"}


LAYERS = [
    *("Linear(4, 4)", "Linear(4, 4).requires_grad_(False)", "LayerNorm(4)", "GroupNorm(2, 4)"),
    *("Conv1d(4, 4, 1)", "Conv1d(4, 4, 1).requires_grad_(False)", "ConvTranspose1d(4, 4, 1)"),
    *("BatchNorm1d(4).eval()", "GELU()", "SiLU()", "Mish()", "ELU()", "LeakyReLU()", "Softplus()"),
    *("Hardtanh()", "ReLU6()", "Hardswish()", "MaxPool2d(1)", "AvgPool2d(1)", "ReLU()", "Tanh()"),
    *("Sigmoid()", "Softmax(-1)", "LogSoftmax(-1)", "Dropout()"),
    "Sequential(nn.Dropout().eval(), nn.Linear(4, 4))",
    "Sequential(nn.ReLU(), nn.Linear(4, 4))",
]


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_residual_in_place_is_answered_for_torchs_layers(run, layer, requires_grad):
    h = f"torch.randn(2, 4, 4, requires_grad={requires_grad}) + 1"
    namespace = run(f"import torch; nn = torch.nn; layer = nn.{layer}; h = {h}")
    found = verdicts("h += layer(h)", namespace)
    run("h += layer(h)")
    assert found == ({"shared"} if really.gradients(namespace["h"]) == "raises" else set())
