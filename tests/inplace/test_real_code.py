"""How often other people's in-place statements get an answer.

Small models run under a tracer, which collects every statement of torch, transformers and
scikit-learn that writes to an array. A seeded sample is asked about where it stands, as at a
debugger's prompt.
"""

import ast
import bdb
import collections
import functools
import random
import sys
from pathlib import Path

import numpy as np
import pytest

import tensorscope as ts

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
SHARES = {"torch": 34, "transformers": 33, "sklearn": 33}


def run_torch():
    import torch
    from torch import nn

    for name in (
        "SGD",
        "Adam",
        "AdamW",
        "Adagrad",
        "Adadelta",
        "Adamax",
        "NAdam",
        "RMSprop",
        "ASGD",
    ):
        layer = nn.TransformerEncoderLayer(8, 2, 16)
        model = nn.Sequential(nn.Embedding(9, 8, padding_idx=0), layer, nn.BatchNorm1d(4))
        optimizer = getattr(torch.optim, name)(model.parameters(), lr=0.1, weight_decay=0.1)
        for _ in range(2):
            optimizer.zero_grad(set_to_none=False)
            model(torch.randint(9, (3, 4))).sum().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
    model.load_state_dict(model.state_dict())
    for fill in (nn.init.orthogonal_, nn.init.eye_, nn.init.trunc_normal_):
        fill(torch.empty(4, 4))
    nn.init.dirac_(torch.empty(2, 2, 3)), nn.init.sparse_(torch.empty(4, 4), 0.5)


def run_transformers():
    import torch
    import transformers

    sizes = {"vocab_size": 30, "hidden_size": 16, "intermediate_size": 16, "pad_token_id": 0}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2}
    sizes |= {"bos_token_id": 1, "eos_token_id": 2, "head_dim": 8}
    tokens = torch.randint(3, 30, (2, 6))
    for name in ("gpt2", "llama", "opt", "mixtral", "gemma", "gpt_neox", "bloom", "xglm", "mamba"):
        config = transformers.AutoConfig.for_model(name, **sizes)
        model = transformers.AutoModelForCausalLM.from_config(config)
        model(tokens, labels=tokens).loss.backward()
        options = {"max_new_tokens": 3, "no_repeat_ngram_size": 2, "repetition_penalty": 1.2}
        model.eval().generate(tokens, do_sample=True, top_p=0.9, typical_p=0.9, **options)
        if name in ("gpt2", "llama"):
            model.generate(tokens, num_beams=2, forced_eos_token_id=2, **options)
            model.generate(tokens, cache_implementation="static", **options)
    sizes |= {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "decoder_start_token_id": 0}
    for name in ("t5", "bart", "mbart", "marian", "pegasus", "m2m_100"):
        config = transformers.AutoConfig.for_model(name, **{**sizes, "num_attention_heads": 16})
        transformers.AutoModelForSeq2SeqLM.from_config(config)(
            tokens, labels=tokens, use_cache=False
        )


def run_sklearn():
    from sklearn import cluster, decomposition, linear_model, mixture, naive_bayes, preprocessing

    x, y = np.random.default_rng(0).random((30, 4)), np.arange(30) % 3
    for estimator in (
        *(preprocessing.StandardScaler(), preprocessing.MinMaxScaler(), preprocessing.Normalizer()),
        *(decomposition.PCA(2), decomposition.NMF(2, max_iter=3), decomposition.FastICA(2)),
        *(cluster.KMeans(2, n_init=1), mixture.GaussianMixture(2), naive_bayes.GaussianNB()),
        *(linear_model.Ridge(), linear_model.LogisticRegression(max_iter=3)),
    ):
        estimator.fit(x, y)
        getattr(estimator, "transform", getattr(estimator, "predict", None))(x)


def written_in(statement):
    """The expression for what a statement writes to, if it has the form of a write."""
    match statement:
        case ast.AugAssign(ast.Subscript(array)) | ast.Assign([ast.Subscript(array)]):
            return array
        case ast.AugAssign(array):
            return array
        case ast.Expr(ast.Call() as call) | ast.Assign(_, ast.Call() as call):
            for keyword in call.keywords:
                if keyword.arg == "out":
                    return keyword.value
            name = getattr(call.func, "attr", "")
            if name.endswith("_") and not name.endswith("__"):
                is_function = ast.unparse(call.func.value).split(".")[-1] in ("torch", "init")
                return call.args[0] if is_function and call.args else call.func.value
    return None


@functools.cache
def writes_of(file):
    statements = (n for n in ast.walk(ast.parse(Path(file).read_text())) if isinstance(n, ast.stmt))
    return {each.lineno: each for each in statements if written_in(each) is not None}


def is_array(node, frame):
    while isinstance(node, ast.Call):  # calling again might write
        node = getattr(node.func, "value", node.func)
    try:
        value = eval(ast.unparse(node), frame.f_globals, frame.f_locals)
    except Exception:
        return False
    return isinstance(value, np.ndarray | sys.modules["torch"].Tensor)


class Asker(bdb.Bdb):
    def interaction(self, frame, statement):
        self.curframe = frame
        try:
            answer = ts.inplace(ast.unparse(statement), namespace=vars(sys.modules["__main__"]))
            return answer.verdict, answer.reasons[0]
        except ts.Error as error:
            return "refused", str(error)
        finally:
            self.curframe = None


def trace(package, work, visit):
    """Visits each write to an array once, just before it runs."""
    folder, seen = str(Path(sys.modules[package].__file__).parent), set()

    def on_call(frame, event, _):
        file = frame.f_code.co_filename
        return on_line if file.startswith(folder) and writes_of(file) else None

    def on_line(frame, event, _):
        place = frame.f_code.co_filename, frame.f_lineno
        statement = writes_of(place[0]).get(place[1]) if event == "line" else None
        if statement and place not in seen and is_array(written_in(statement), frame):
            seen.add(place)
            visit(place, frame, statement)
        return on_line

    sys.modules["torch"].manual_seed(0)
    np.random.seed(0)
    sys.settrace(on_call)
    try:
        work()
    finally:
        sys.settrace(None)
    return sorted(seen)


def answers_for(package):
    pytest.importorskip(package)
    work, answers = globals()[f"run_{package}"], []
    work()  # so that importing is not traced
    places = trace(package, work, lambda *_: None)
    chosen = set(random.Random(1).sample(places, SHARES[package]))

    def ask(place, frame, statement):
        if place in chosen:
            answers.append((*Asker().interaction(frame, statement), ast.unparse(statement)))

    trace(package, work, ask)
    print(f"{package}: {len(chosen)} of {len(places)} statements")
    return answers


def test_few_get_no_answer():
    pytest.importorskip("torch")
    answers = [each for package in SHARES for each in answers_for(package)]
    unanswered = [each for each in answers if each[0] in ("unknown", "refused")]
    # Each of these statements ran without raising.
    wrong = [each for each in answers if each[0] == "forbidden"]
    print(collections.Counter(each[0] for each in answers), *unanswered, *wrong, sep="\n")
    assert (len(answers), wrong) == (100, [])
    assert len(unanswered) < 10
