"""From the facts about a write to its verdict. No word of a label or note has a part in that."""

import pytest
from analysis.sketch import HOST, MB, Sketch, array, thing, view

from tensorscope.analysis.ledger import Ledger
from tensorscope.analysis.writes.verdict import judge
from tensorscope.model.graph import Role
from tensorscope.model.writes import Alias, Reason, WriteFacts


def ask(sketch, target, aliases=(), notes=(), reasons=(), **facts):
    """About a write to all of `x`, which is the sketch's first variable."""
    node = sketch.number(target)
    facts = WriteFacts(
        reasons,
        (),
        named=((0, ""), (node, "x")),
        own=frozenset([node]),
        aliases={sketch.number(each): alias for each, alias in dict(aliases).items()},
        written_bytes=MB,
        **facts,
    )
    return judge(Ledger(sketch.heap(notes=notes)), "x += 1", facts)


def test_a_sole_owner_is_safe_and_reusable():
    x = array(MB)
    answer = ask(Sketch(x=x), x)
    assert (answer.verdict, answer.reusable, answer.affected) == ("safe", True, ())


@pytest.mark.parametrize(("overlap", "verdict"), [(100, "shared"), (0, "safe")])
def test_a_view_matters_if_it_overlaps_and_blocks_reuse_either_way(overlap, verdict):
    base = array(2 * MB)
    x, other = view(base, MB), view(base, MB)
    answer = ask(Sketch(x=x, other=other), x, {other: Alias(overlap)} if overlap else {})
    assert (answer.verdict, answer.reusable) == (verdict, False)
    assert [each.nbytes for each in answer.affected] == [overlap] * bool(overlap)


def test_what_cannot_be_seen_is_unknown():
    x, bound = array(MB), array(MB, HOST._replace(exact=False))
    assert ask(Sketch(x=x, native=[x]), x).verdict == "unknown"
    assert ask(Sketch(x=bound), bound).verdict == "unknown"


@pytest.mark.parametrize("note", ["Hello.", "Some objects may be missing or shown as native."])
@pytest.mark.parametrize(("is_complete", "verdict"), [(True, "safe"), (False, "unknown")])
def test_a_note_decides_nothing(note, is_complete, verdict):
    x = array(MB)
    answer = ask(Sketch(x=x), x, notes=(note,), is_complete=is_complete)
    assert (answer.verdict, answer.notes) == (verdict, (note,))


@pytest.mark.parametrize("step", ["._saved_self", ".<kept>", ".<packed saved tensor>"])
@pytest.mark.parametrize(("is_checked", "verdict"), [(True, "shared"), (False, "safe")])
def test_a_label_does_not_decide_whether_a_version_is_checked(step, is_checked, verdict):
    base = array(2 * MB)
    x, saved = view(base, MB), view(base, MB)
    graph = thing(Role.AUTOGRAD).to(saved, step)
    sketch = Sketch(x=x, loss=thing(grad_fn=graph))
    edges = frozenset([(sketch.number(graph), sketch.number(saved))] * is_checked)
    assert ask(sketch, x, {saved: Alias(0, same_version=True)}, saved=edges).verdict == verdict


def test_only_a_reason_that_asks_for_them_names_the_causes():
    x, other = array(MB), thing()
    sketch = Sketch(x=x, other=other)
    reasons = (Reason("copies", "it is shared with", True), Reason("copies", "another object"))
    answer = ask(sketch, x, reasons=reasons, causes=(sketch.number(other),))
    assert answer.reasons == ("it is shared with `other`", "another object")


def test_a_refusal_outranks_and_silences_a_doubt():
    x = array(MB)
    answer = ask(Sketch(x=x, native=[x]), x, reasons=(Reason("forbidden", "it is read-only"),))
    assert (answer.verdict, answer.reasons) == ("forbidden", ("it is read-only",))
