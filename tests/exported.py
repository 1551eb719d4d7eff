"""Running an exported model in ONNX Runtime, and comparing it with its source."""

import numpy as np
import onnx
import pandas as pd
import pytest

from treecore import export_onnx


def open_session(model, threads=1):
    exported = export_onnx(model)
    onnx.checker.check_model(exported, full_check=True)
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(exported.SerializeToString(), options)


def cells(column, kind):
    if kind == "tensor(string)":
        return column.astype(object).where(column.notna(), "").to_numpy()
    if kind == "tensor(int64)":
        return column.to_numpy("datetime64[us]").view(np.int64)
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    return column.astype(float).to_numpy()


def feed(session, X):
    if not isinstance(X, pd.DataFrame):
        return {"X": np.asarray(X, dtype=np.float64)}
    pairs = zip(session.get_inputs(), X.items(), strict=True)
    return {one.name: cells(column, one.type)[:, None] for one, (_, column) in pairs}


def padded(proba):
    """The list of several targets' probabilities as one array."""
    if not isinstance(proba, list):
        return proba
    most = max(one.shape[1] for one in proba)
    return np.stack([np.pad(one, [(0, 0), (0, most - one.shape[1])]) for one in proba], axis=1)


def assert_same_answers(model, X, *, given=None, atol=1e-13, rtol=1e-12, threads=1):
    """``given`` is what the graph gets, where that is not X itself."""
    session = open_session(model, threads)
    outputs = session.run(None, feed(session, X if given is None else given))
    for output, declared in zip(outputs, session.get_outputs(), strict=True):
        assert declared.shape == ["rows", *output.shape[1:]]
    if hasattr(model, "predict_proba"):
        assert outputs[0].tolist() == model.predict(X).tolist()
        expected = padded(model.predict_proba(X))
    else:
        expected = model.predict(X)
    assert (outputs[-1].shape, outputs[-1].dtype) == (expected.shape, np.float64)
    np.testing.assert_allclose(outputs[-1], expected, rtol=rtol, atol=atol)
    return session
